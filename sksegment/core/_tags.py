"""The scikit-learn tags of estimators whose input is not a table of numbers."""

from sklearn.utils import Tags


class ImageInputMixin:
    """Declares that ``X`` holds images or refers to them, so that checks on tables do not apply."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.two_d_array = False
        return tags
