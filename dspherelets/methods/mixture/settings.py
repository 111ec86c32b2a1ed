"""The settings that decide a mixture's result, checked before any work."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dspherelets import checks
from dspherelets.exceptions import SettingError

METHODS = ("em", "gibbs")
MAX_COMPONENTS = MAX_KERNELS = 100

#: The constants of the priors that can be set, and the ranges in which draws cannot overflow.
PRIOR_RANGES = {
    "weight_shape": (1e-6, 1e6),
    "kernel_weight_shape": (1e-6, 1e6),
    "center_variance": (1e-100, 1e100),
    "radius_shape": (0.5, 1e6),
    "direction_concentration": (1e-6, 1e6),
    "concentration_shape": (0.5, 1e6),
    "noise_variance": (1e-100, 1e100),
    "noise_shape": (0.5, 1e12),
}


@dataclass
class MixtureSettings:
    """The parameters of `SphereletMixture`, and whether per-row outputs are written."""

    manifold_dim: int
    n_components: int
    n_kernels: int
    method: str
    max_iter: int
    tol: float
    n_chains: int
    n_warmup: int
    n_draws: int
    priors: Any
    missing: str
    outliers: str
    standardize: bool
    random_state: int
    points: bool

    def __post_init__(self) -> None:
        self.manifold_dim = checks.whole("manifold_dim", self.manifold_dim, 1)
        self.n_components = checks.whole("n_components", self.n_components, 1, MAX_COMPONENTS)
        self.n_kernels = checks.whole("n_kernels", self.n_kernels, 1, MAX_KERNELS)
        self.method = checks.choice("method", self.method, METHODS)
        self.max_iter = checks.whole("max_iter", self.max_iter, 1)
        self.tol = checks.number("tol", self.tol, 0)
        # R-hat compares chains, and the two halves of each.
        self.n_chains = checks.whole("n_chains", self.n_chains, 2, 64)
        self.n_draws = checks.whole("n_draws", self.n_draws, 4)
        self.n_warmup = checks.whole("n_warmup", self.n_warmup, 0)
        self.priors = _checked_priors({} if self.priors is None else self.priors)
        self.missing = checks.choice("missing", self.missing, ("drop", "error"))
        self.outliers = checks.choice("outliers", self.outliers, ("exclude", "keep", "error"))
        self.standardize, self.points = bool(self.standardize), bool(self.points)
        self.random_state = checks.whole("random_state", self.random_state, 0, 2**63 - 1)


def _checked_priors(priors: Any) -> dict[str, float]:
    if not isinstance(priors, Mapping):
        raise SettingError(
            f"priors is {priors!r} but must be a dict, such as {{'noise_shape': 2}}."
        )
    names = [checks.choice("A name in priors", name, list(PRIOR_RANGES)) for name in priors]
    return {name: checks.number(name, priors[name], *PRIOR_RANGES[name]) for name in names}
