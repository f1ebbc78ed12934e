"""Group structures into label layers, within each of which they do not overlap."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ._image import Image
from ._segmentation import Segmentation


def arrange_layers(masks: Iterable[Image]) -> list[list[int]]:
    """Group structures greedily into layers within which none overlap in any case.

    Parameters
    ----------
    masks : iterable of Segmentation
        The cases, with one value for each structure across them.

    Returns
    -------
    list of list of int
        Each layer's values, for `Segmentation.to_layers`. Larger structures are assigned first.
        Without overlaps there is one layer.

    Examples
    --------
    >>> body, organ = [[1, 1, 1, 0]], [[0, 1, 0, 0]]
    >>> arrange_layers([Segmentation.from_masks(Image(body), {1: organ, 2: body})])
    [[2], [1]]
    """
    sizes: Counter[int] = Counter()
    overlapping_pairs: set[tuple[int, int]] = set()
    for mask in map(Segmentation.of, masks):
        sizes.update(mask.sizes())
        overlapping_pairs.update(mask.overlaps())
    layers: list[list[int]] = [[]]
    for value in sorted(sizes, key=lambda value: (-sizes[value], value)):
        for layer in layers:
            if not any((value, other) in overlapping_pairs for other in layer):
                layer.append(value)
                break
        else:
            layers.append([value])
    return [sorted(layer) for layer in layers]


def split_into_layers(masks: Sequence[Image]) -> Iterator[list[Segmentation]]:
    """Iterate over masks layer by layer, so that label-map code sees complete structures.

    Parameters
    ----------
    masks : sequence of Segmentation
        Masks with one value for each structure across them, such as the ground truth and a
        prediction.

    Yields
    ------
    list of Segmentation
        A label map for each mask, all of the same structures. Without overlaps, the masks
        themselves.
    """
    segmentations = [Segmentation.of(mask) for mask in masks]
    if not any(mask.overlapping for mask in segmentations):
        yield segmentations
        return
    for layer in arrange_layers(segmentations):
        yield [mask.to_layers([layer])[0] for mask in segmentations]
