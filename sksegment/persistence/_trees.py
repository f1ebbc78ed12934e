"""Serialize scikit-learn's compiled trees independently of the installed node dtype."""

from typing import Any

import numpy as np

from ._bounds import check_tree

_NUMERIC_SPLIT = 0
_LEAF = -1


def pack_tree(tree: Any) -> list[Any]:
    """Return a tree's sizes and state, then its per-feature category counts if it has any."""
    arguments = [tree.n_features, tree.n_classes, tree.n_outputs, tree.__getstate__()]
    n_categories = getattr(tree, "_n_categories", np.array([]))
    return [*arguments, n_categories] if (n_categories >= 0).any() else arguments


def unpack_tree(
    n_features: int,
    n_classes: np.ndarray,
    n_outputs: int,
    state: dict[str, Any],
    n_categories: np.ndarray | None = None,
) -> Any:
    """Build a tree, after checking that its indices are in bounds."""
    from sklearn.tree._tree import NODE_DTYPE, Tree

    check_tree(n_features, n_classes, n_outputs, state)
    if "split_kind" in NODE_DTYPE.names:  # From scikit-learn 1.10.
        if n_categories is None:
            n_categories = np.full(n_features, -1)
        if n_categories.shape != (n_features,):
            raise ValueError("a tree's categories and features do not agree")
        tree = Tree(n_features, n_classes, n_outputs, n_categories)
    elif n_categories is None:
        tree = Tree(n_features, n_classes, n_outputs)
    else:
        raise ValueError("its trees have categorical features, which need scikit-learn 1.10")
    tree.__setstate__(state | {"nodes": _convert_nodes(state["nodes"], NODE_DTYPE)})
    return tree


def _convert_nodes(stored: np.ndarray, dtype: Any) -> np.ndarray:
    nodes = np.zeros(len(stored), dtype)
    if "split_kind" in dtype.names:
        nodes["split_kind"] = np.where(stored["left_child"] == -1, _LEAF, _NUMERIC_SPLIT)
    for name in set(dtype.names) & set(stored.dtype.names or ()):
        # Only a safe cast keeps the indices that were checked.
        nodes[name] = stored[name].astype(dtype[name].base, casting="safe")
    return nodes
