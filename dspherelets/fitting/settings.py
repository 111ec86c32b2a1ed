"""The settings that decide a fit's result, checked before any work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dspherelets import checks, defaults
from dspherelets.exceptions import InputError, SettingError
from dspherelets.geometry.pieces.family import Family
from dspherelets.geometry.pieces.levels import MAX_DEPTH
from dspherelets.geometry.pieces.registry import FAMILIES, families_for, kinds_of
from dspherelets.geometry.tree.splits import HYPERPLANE_SPLITS
from dspherelets.model.cuts import Cut
from dspherelets.model.holdouts import checked_blocks
from dspherelets.model.outputs import checked_noise, checked_outputs, stored_outputs
from dspherelets.model.row_output import Outputs, TreeShape
from dspherelets.model.surface_outputs import (
    check_outputs,
    check_toward,
    checked_toward,
    surface_kind,
)

SPLITS = ("two-means", "pca", "cube", "metis", "cover-tree")
# These splits have no branches, so their whole tree is in memory.
_DEEPEST_LANDMARKS = 20
MAX_FEATURES = 2**16


@dataclass
class Settings:
    """The keywords of `fit` of the same names, and the fold (k of K) that a study holds out."""

    manifold_dim: Any
    max_depth: int | None = None
    min_samples_leaf: int | None = None
    split: str = defaults.SPLIT
    kinds: Any = None
    holdout: float = defaults.HOLDOUT
    holdout_dim: Any = None
    holdout_span: Any = defaults.HOLDOUT_SPAN
    random_state: int = defaults.RANDOM_STATE
    missing: str = defaults.MISSING
    outliers: str = defaults.OUTLIERS
    standardize: bool | None = None  # until `settle_units` has seen the input
    tolerance: float | None = None
    pieces: Any = None
    max_error: float | None = None
    points: bool | str = defaults.POINTS
    levels: Any = None
    outputs: Any = None
    noise: float | None = None
    toward: Any = None
    fold: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        self.manifold_dim = checks.whole_or_auto("manifold_dim", self.manifold_dim)
        self.split = checks.choice("split", self.split, SPLITS)
        if self.max_depth is not None:
            deepest = MAX_DEPTH if self.split in HYPERPLANE_SPLITS else _DEEPEST_LANDMARKS
            self.max_depth = checks.whole("max_depth", self.max_depth, 0, deepest)
        if self.min_samples_leaf is not None:
            self.min_samples_leaf = checks.whole("min_samples_leaf", self.min_samples_leaf, 1)
        self.kinds = self._checked_kinds()
        self.holdout = checks.number("holdout", self.holdout, 0, 1)
        self.holdout_dim, self.holdout_span = checked_blocks(self.holdout_dim, self.holdout_span)
        self.random_state = checks.whole("random_state", self.random_state, 0, 2**63 - 1)
        self.missing = checks.choice("missing", self.missing, ("drop", "error", "fill"))
        self.outliers = checks.choice("outliers", self.outliers, ("exclude", "keep", "error"))
        self.standardize = None if self.standardize is None else bool(self.standardize)
        cut = self.cut
        self.tolerance, self.pieces, self.max_error = cut.tolerance, cut.pieces, cut.max_error
        is_word = isinstance(self.points, str)
        self.points = (
            checks.choice("points", self.points, ["compact"]) if is_word else bool(self.points)
        )
        self.levels, self.outputs = self._checked_levels(), checked_outputs(self.outputs)
        self.noise = checked_noise(self.noise, self.outputs)
        self.toward = checked_toward(self.toward, self.outputs or ())
        if "p_value" in (self.outputs or ()) and not self.holdout:
            raise SettingError("P-values are ranks among held-out rows, so `holdout` cannot be 0.")

    def _checked_kinds(self) -> list[str] | None:
        known = kinds_of(FAMILIES)
        asked = [checks.choice("kinds", k, [*known, "all"]) for k in checks.several(self.kinds)]
        families = families_for(known if "all" in asked else asked)
        return list(kinds_of(families)) if len(families) > 1 else None

    def _checked_levels(self) -> list[int] | str | None:
        if self.levels is None:
            return None
        if not self.points:
            raise SettingError("`levels` adds to the per-row outputs, which are turned off.")
        if isinstance(self.levels, str):
            return checks.choice("levels", self.levels, ("all",))
        deepest = MAX_DEPTH if self.max_depth is None else self.max_depth
        return sorted({checks.whole("levels", j, 0, deepest) for j in checks.several(self.levels)})

    @property
    def least_dim(self) -> int:
        """The manifold dimension, or 1 while it is still to be estimated."""
        return 1 if self.manifold_dim == "auto" else self.manifold_dim

    @property
    def families(self) -> list[Family]:
        """The families of pieces to fit."""
        return families_for(self.kinds or ())

    @property
    def cut(self) -> Cut:
        """The cut that was asked for in place of the recommended level."""
        return Cut(None, self.tolerance, self.pieces, self.max_error)

    def dense_levels(self, depth: int) -> Sequence[int]:
        """Return the levels whose approximation is written in full."""
        return range(depth + 1) if self.levels == "all" else self.levels or []

    def stored_outputs(self, shape: TreeShape) -> Outputs:
        """Return the per-row outputs to write."""
        return stored_outputs(self.points, self.outputs, self.dense_levels(shape.depth), shape)

    def check_shape(self, n_rows: int, n_features: int, rows_are: str = "rows") -> None:
        """Refuse data of a size that cannot be fitted."""
        d = self.least_dim
        if n_features > MAX_FEATURES:
            raise InputError(
                f"The input has {n_features:,} features, and the limit is {MAX_FEATURES:,}. "
                "Check `sample_dims`, or reduce the features first."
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
        if self.manifold_dim != "auto":
            self.check_kinds(d, n_features)

    def check_kinds(self, manifold_dim: int, n_features: int) -> None:
        """Refuse pieces that would be too large, and outputs that they cannot give."""
        for family in self.families:
            if reason := family.refusal(manifold_dim, n_features):
                raise SettingError(reason)
        check_toward(self.toward, n_features)
        check_outputs(self.outputs or (), manifold_dim, n_features, surface_kind(self.kinds or ()))
