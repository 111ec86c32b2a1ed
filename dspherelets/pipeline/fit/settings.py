"""The settings that decide a fit's result, checked before any work."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from dspherelets.exceptions import InputError, SettingError
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.io.inputs import Layout
from dspherelets.pipeline import checks
from dspherelets.pipeline.model.cut import Cut

SPLITS = ("two-means", "pca", "cube", "metis", "cover-tree")
MAX_DEPTH = 20
MAX_FEATURES = 2**16


@dataclass
class Settings:
    """The keywords of `fit` of the same names, and the fold (k of K) that a study holds out."""

    manifold_dim: Any
    max_depth: int | None = None
    min_samples_leaf: int | None = None
    split: str = "two-means"
    holdout: float = 0.1
    holdout_dim: str | None = None
    holdout_span: int = 1
    random_state: int = 0
    missing: str = "drop"
    standardize: bool = False
    tolerance: float | None = None
    pieces: int | None = None
    points: bool = True
    levels: Any = None
    fold: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.manifold_dim, str) and self.manifold_dim == "auto"):
            self.manifold_dim = checks.whole("manifold_dim", self.manifold_dim, 1)
        if self.max_depth is not None:
            self.max_depth = checks.whole("max_depth", self.max_depth, 0, MAX_DEPTH)
        if self.min_samples_leaf is not None:
            self.min_samples_leaf = checks.whole("min_samples_leaf", self.min_samples_leaf, 1)
        self.split = checks.choice("split", self.split, SPLITS)
        self.holdout = checks.number("holdout", self.holdout, 0, 1)
        self.holdout_span = checks.whole("holdout_span", self.holdout_span, 1)
        if self.holdout_span > 1 and self.holdout_dim is None:
            raise SettingError("holdout_span counts steps along holdout_dim, which is not given.")
        self.random_state = checks.whole("random_state", self.random_state, 0, 2**63 - 1)
        self.missing = checks.choice("missing", self.missing, ("drop", "error"))
        self.standardize, self.points = bool(self.standardize), bool(self.points)
        cut = Cut(None, self.tolerance, self.pieces)
        self.tolerance, self.pieces = cut.tolerance, cut.pieces
        self.levels = self._checked_levels()

    def _checked_levels(self) -> list[int] | str | None:
        if self.levels is None:
            return None
        if not self.points:
            raise SettingError("levels adds to the per-row outputs, which are turned off.")
        if isinstance(self.levels, str):
            return checks.choice("levels", self.levels, ("all",))
        levels = self.levels if isinstance(self.levels, Iterable) else [self.levels]
        deepest = MAX_DEPTH if self.max_depth is None else self.max_depth
        return sorted({checks.whole("levels", level, 0, deepest) for level in levels})

    @property
    def least_dim(self) -> int:
        """The manifold dimension, or 1 while it is still to be estimated."""
        return 1 if self.manifold_dim == "auto" else self.manifold_dim

    def check_shape(self, n_rows: int, n_features: int, rows_are: str = "rows") -> None:
        """Refuse data of a size that cannot be fitted."""
        d = self.least_dim
        if n_features > MAX_FEATURES:
            raise InputError(
                f"The input has {n_features:,} features, and the limit is {MAX_FEATURES:,}. "
                "Check --sample-dims, or reduce the features first."
            )
        if d >= n_features:
            raise SettingError(
                f"manifold_dim is {d} but must be below the number of features, {n_features}."
            )
        if n_rows < d + 2:
            raise InputError(
                f"The input has {n_rows or 'no'} {rows_are}, "
                f"and a sphere of dimension {d} needs at least {d + 2}."
            )

    def holdout_rule(self, layout: Layout) -> Holdout:
        """Return the rule that says which rows are held out."""
        fold, folds = self.fold or (0, 0)
        low, high = (fold / folds, (fold + 1) / folds) if folds else (0.0, self.holdout)
        rule = Holdout(self.random_state, low, high)
        if self.holdout_dim is None:
            return rule
        name = checks.choice("holdout_dim", self.holdout_dim, layout.sample_dims)
        size, stride = layout.sizes[name], 1
        for later in layout.sample_shape[layout.sample_dims.index(name) + 1 :]:
            stride *= later
        groups = -(-size // self.holdout_span)
        if groups < max(folds, 2):
            raise SettingError(
                f"{name} makes {groups} groups of {self.holdout_span} steps, and at least "
                f"{max(folds, 2)} are needed. Lower holdout_span, or choose another holdout_dim."
            )
        return rule.by_groups(stride, size, self.holdout_span)
