"""Approximate large datasets by pieces of spheres, at every scale.

Start with `fit`, which returns a `Model`. The names here, in `dspherelets.datasets` and in
`dspherelets.report` are the public ones; the modules behind them are free to change.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dspherelets.exceptions import (
    ClusterError,
    Error,
    InputError,
    MissingExtraError,
    SettingError,
    StoreError,
)

__version__ = "2.0.0"

__all__ = [
    "ClusterError",
    "Error",
    "InputError",
    "MissingExtraError",
    "Model",
    "SettingError",
    "StoreError",
    "datasets",
    "denoise",
    "embed",
    "fit",
    "geodesic_distances",
    "load",
    "report",
    "start_cluster",
    "study",
    "update",
]

if TYPE_CHECKING:
    from dspherelets import datasets, report
    from dspherelets.engine.clusters.starting import start_cluster
    from dspherelets.fitting.fitting import fit
    from dspherelets.fitting.update.updating import update
    from dspherelets.methods.denoise import denoise
    from dspherelets.methods.embed import embed
    from dspherelets.methods.estimators import Spherelets as Spherelets
    from dspherelets.methods.estimators import SphericalPCA as SphericalPCA
    from dspherelets.methods.geodesic import geodesic_distances
    from dspherelets.methods.mixture.estimator import SphereletMixture as SphereletMixture
    from dspherelets.methods.outlier_detector import (
        SphereletOutlierDetector as SphereletOutlierDetector,
    )
    from dspherelets.methods.predictors.classifier import SphereletClassifier as SphereletClassifier
    from dspherelets.methods.predictors.imputer import SphereletImputer as SphereletImputer
    from dspherelets.methods.predictors.regressor import SphereletRegressor as SphereletRegressor
    from dspherelets.methods.study import study
    from dspherelets.model.model import Model, load

# Names load on first use, so that `--help` does not wait for Numba and Dask.
_HOMES = {
    "Model": "model.model",
    "denoise": "methods.denoise",
    "embed": "methods.embed",
    "fit": "fitting.fitting",
    "geodesic_distances": "methods.geodesic",
    "load": "model.model",
    "start_cluster": "engine.clusters.starting",
    "study": "methods.study",
    "update": "fitting.update.updating",
}
# These need scikit-learn, so `import *` and `help` must not reach for them without it.
_ESTIMATOR_HOMES = {
    "SphereletClassifier": "methods.predictors.classifier",
    "SphereletImputer": "methods.predictors.imputer",
    "SphereletMixture": "methods.mixture.estimator",
    "SphereletOutlierDetector": "methods.outlier_detector",
    "SphereletRegressor": "methods.predictors.regressor",
    "Spherelets": "methods.estimators",
    "SphericalPCA": "methods.estimators",
}


def __getattr__(name: str) -> Any:
    if home := _HOMES.get(name) or _ESTIMATOR_HOMES.get(name):
        return getattr(import_module(f"dspherelets.{home}"), name)
    if name in __all__:
        return import_module(f"dspherelets.{name}")
    raise AttributeError(f"module 'dspherelets' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *(_ESTIMATOR_HOMES if find_spec("sklearn") else ())])
