"""Format values for messages."""

from collections.abc import Sequence


def format_truncated_list(
    items: Sequence[object], max_items: int = 5, separator: str = ", "
) -> str:
    """Join the first `max_items` items and count the rest.

    >>> format_truncated_list("abcd", max_items=2)
    'a, b and 2 more'
    """
    suffix = f" and {len(items) - max_items} more" if len(items) > max_items else ""
    return separator.join(map(str, items[:max_items])) + suffix
