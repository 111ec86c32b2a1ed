"""Whether the chains agree, by ArviZ's R-hat and effective sample size."""

import warnings
from typing import Any

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.extras import require
from dspherelets.methods.mixture.draws import Draws
from dspherelets.notices import warn

_LARGEST_R_HAT = 1.05

Diagnostics = dict[str, dict[str, float]]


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
