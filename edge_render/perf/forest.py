"""Extremely randomised trees, grown by scikit-learn and kept as plain arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...common.errors import needs_extra

TREES = 100
FOLDS = 5  # each tree leaves out one, so that every point has trees that have not seen it
MAX_LEAVES = 4096
MAX_POINTS_A_TREE = 40_000
WALKS_AT_ONCE = 2**14  # so that they and their trees stay in the cache
STRIDE = 3  # levels between looks at which walks have reached a leaf


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees, end to end. A leaf is its own child; any other child comes later."""

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: np.ndarray

    def __post_init__(self) -> None:
        if (self.children < np.arange(len(self.children))[:, None]).any():
            raise ValueError("a tree has a loop")

    def votes(self, points: np.ndarray, trees: slice = slice(None)) -> np.ndarray:
        """Each tree's prediction for each point."""
        flat = points.astype(np.float32).ravel()
        roots = self.roots[trees]
        starts = np.arange(len(points)) * points.shape[1]
        together = max(1, WALKS_AT_ONCE // max(1, len(points)))
        groups = [roots[first : first + together] for first in range(0, len(roots), together)]
        leaves = [
            self._leaves(np.repeat(group, len(points)), flat, np.tile(starts, len(group))) for group in groups
        ]
        return self.values.take(np.concatenate(leaves)).reshape(len(roots), len(points))

    def _leaves(self, nodes: np.ndarray, flat: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Where each walk ends. It begins at one of `nodes`, for the point at one of `starts` in `flat`."""
        features, children = self._indices
        leaves, moving = np.empty_like(nodes), np.arange(len(nodes))
        while len(moving):
            above = nodes
            for _ in range(STRIDE):
                right = flat.take(starts + features.take(nodes)) > self.thresholds.take(nodes)
                above, nodes = nodes, children.take(2 * nodes + right)
            leaves[moving] = nodes
            going = np.flatnonzero(nodes != above)
            moving, nodes, starts = moving.take(going), nodes.take(going), starts.take(going)
        return leaves

    @cached_property
    def _indices(self) -> tuple[np.ndarray, np.ndarray]:
        """In the type that NumPy would otherwise convert to at each look-up."""
        return self.features.astype(np.intp), self.children.astype(np.intp).ravel()

    def predict(self, points: np.ndarray, trees: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The median and the variance of the votes."""
        votes = self.votes(points, trees)
        ordered = np.sort(np.ascontiguousarray(votes.T))  # several times faster than np.median
        return (ordered[:, (len(votes) - 1) // 2] + ordered[:, len(votes) // 2]) / 2, votes.var(axis=0)

    def left_out(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`predict` for the first of the training points, by the trees that did not see each."""
        result = np.empty((2, len(points)))
        for fold in range(FOLDS):
            result[:, fold::FOLDS] = self.predict(points[fold::FOLDS], slice(fold, None, FOLDS))
        return result[0], result[1]


def grow(
    points: np.ndarray,
    targets: np.ndarray,
    random: np.random.Generator,
    *,
    trees: int = TREES,
    leaves: int | None = None,
    folds: int = FOLDS,
    tried: float = 0.6,
) -> Forest:
    """With no `folds`, each tree sees every point. A split tries the share `tried` of the features."""
    with needs_extra("render"):
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor

    columns = np.ascontiguousarray(points.T, np.float32)  # a split reads one feature of many points
    seeds = np.random.RandomState(random.integers(2**32))
    grown = []
    with config_context(skip_parameter_validation=True):
        for index in range(trees):
            seen = np.arange(len(points))
            seen = seen[seen % folds != index % folds] if folds else seen
            if len(seen) > MAX_POINTS_A_TREE:
                seen = random.choice(seen, MAX_POINTS_A_TREE, replace=False)
            most = leaves or (MAX_LEAVES if len(seen) > MAX_LEAVES else None)
            tree = ExtraTreeRegressor(max_features=tried, max_leaf_nodes=most, random_state=seeds)
            grown.append(tree.fit(columns.take(seen, axis=1).T, targets[seen], check_input=False).tree_)
    sizes = [tree.node_count for tree in grown]
    roots = np.cumsum([0, *sizes[:-1]])
    children = np.concatenate([np.column_stack([tree.children_left, tree.children_right]) for tree in grown])
    own = np.arange(len(children))[:, None]
    return Forest(
        roots=roots,
        features=np.concatenate([tree.feature for tree in grown]).clip(0).astype(np.int32),
        thresholds=np.concatenate([tree.threshold for tree in grown]).astype(np.float32),
        children=np.where(children < 0, own, children + np.repeat(roots, sizes)[:, None]).astype(np.int32),
        values=np.concatenate([tree.value.ravel() for tree in grown]).astype(np.float32),
    )
