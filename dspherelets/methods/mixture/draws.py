"""Draws from the posterior, and whether their chains agree. EM's mode is a single draw."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.extras import require
from dspherelets.geometry.mixture.parameters import MixtureParameters
from dspherelets.geometry.mixture.sums import Sums
from dspherelets.notices import warn

_LARGEST_R_HAT = 1.05

Diagnostics = dict[str, dict[str, float]]


class Draws(NamedTuple):
    """The parameters that vary, and two facts about the rows, each (chain, draw, ...)."""

    weight: Floats
    center: Floats
    radius: Floats
    kernel_weight: Floats
    direction: Floats
    concentration: Floats
    noise_variance: Floats
    mean_log_density: Floats
    n_in_use: Ints

    @classmethod
    def empty(cls, like: MixtureParameters, chains: int, draws: int) -> "Draws":
        """Return room for draws of mixtures of the size of `like`."""
        values = map(np.asarray, (*_varying(like), 0.0, 0))
        return cls(*(np.zeros((chains, draws, *value.shape), value.dtype) for value in values))

    def record(self, place: tuple[int, int], mixture: MixtureParameters, sums: Sums) -> None:
        """Keep a mixture, with what the sums under it say."""
        rows = sums.counts.sum(axis=1)
        # Drawn counts are whole numbers, and expected ones are rounded.
        facts = sums.log_likelihood[0] / rows.sum(), np.sum(rows >= 0.5)
        for array, value in zip(self, (*_varying(mixture), *facts), strict=True):
            array[place] = value

    def mixture(self, index: int, bases: Floats) -> MixtureParameters:
        """Return one draw, counted through the chains in turn."""
        place = np.unravel_index(index, self.n_in_use.shape)
        weights, centers, radii, *kernels, variance = (array[place] for array in self[:-2])
        return MixtureParameters._make([weights, centers, radii, bases, *kernels, float(variance)])


def _varying(mixture: MixtureParameters) -> list[Floats | float]:
    return [getattr(mixture, name) for name in mixture._fields if name != "bases"]


def import_arviz() -> Any:
    """Return ArviZ, without the notices about its own future that it gives on import."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return require("arviz", "mixture")


def diagnose(draws: Draws) -> Diagnostics:
    """Return `r_hat` and `ess` of quantities that do not change when labels are switched."""
    arviz = import_arviz()
    quantities = {
        "mean_log_density": draws.mean_log_density,
        "noise_variance": draws.noise_variance,
        "weight_entropy": -_weighted_mean(draws, np.log(draws.weight)),
        "mean_log_radius": _weighted_mean(draws, np.log(draws.radius)),
    }
    return {
        name: {"r_hat": float(arviz.rhat(values)), "ess": float(arviz.ess(values))}
        for name, values in quantities.items()
        if np.ptp(values)  # One sphere alone has a weight that never varies.
    }


def _weighted_mean(draws: Draws, values: Floats) -> Floats:
    # R-hat ranks the draws, so even the rounding must not depend on the order of the spheres.
    return np.sort(draws.weight * values).sum(axis=-1)


def warn_of_disagreement(diagnostics: Diagnostics) -> None:
    """Log a warning if the chains have not mixed."""
    name = max(diagnostics, key=lambda name: diagnostics[name]["r_hat"])
    if (r_hat := diagnostics[name]["r_hat"]) > _LARGEST_R_HAT:
        warn(
            f"The chains disagree: R-hat of {name} is {r_hat:.3f}, above {_LARGEST_R_HAT}, so the "
            "draws may not stand for the posterior. Raise `n_warmup` and `n_draws`."
        )
