"""Print a model's card."""

from ._terminal import print_line, print_table


def format_repr(value: object) -> str:
    """Return a value's repr, on one line."""
    return " ".join(repr(value).split())


def show_model(model: object) -> None:
    """Print a segmenter's card: its fitted settings, and each class's size and held-out Dice."""
    from ..quality import model_card
    from ..segmenter import BaseSegmenter

    if not (isinstance(model, BaseSegmenter) and hasattr(model, "classes_")):
        print_line(format_repr(model))
        return
    card = model_card(model)
    print_table(card.facts)
    print_line()
    print_table(card.structures, align=">")
