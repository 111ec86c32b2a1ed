"""The mixture as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Floats, Ints
from dspherelets.engine.per_row import map_rows
from dspherelets.extras import require
from dspherelets.io.inputs import Selection
from dspherelets.io.paths import Location, Options
from dspherelets.io.results.folder import Folder
from dspherelets.io.results.points import Column
from dspherelets.io.results.tables import as_dataset
from dspherelets.methods.mixture.fitting import plan_mixture, run_mixture
from dspherelets.methods.mixture.posterior import Posterior, point_columns
from dspherelets.methods.mixture.settings import MixtureSettings
from dspherelets.methods.seeds import seed_from
from dspherelets.pipeline import checks
from dspherelets.pipeline.job import RunOptions
from dspherelets.pipeline.like_input import map_like_input, open_like

if TYPE_CHECKING:
    import xarray

require("sklearn", "mixture")

from sklearn.base import BaseEstimator, DensityMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402


class SphereletMixture(DensityMixin, BaseEstimator):
    """A Bayesian mixture of noisy spheres, for density, clusters and uncertainty.

    A row is a point on one of K spheres, placed by one of that sphere's L von Mises-Fisher
    kernels, plus Gaussian noise. Every method that takes `X` takes what `dspherelets.fit` takes,
    and gives NaN or -1 for rows with gaps. Results come in the container of `X`, and are lazy
    if that is not in memory.

    Parameters
    ----------
    manifold_dim : int
        The dimension d of the spheres, below p.
    n_components, n_kernels : int
        K and L, each at most 100. They are upper bounds: what is not needed is emptied.
    method : {"em", "gibbs"}
        Find the posterior's mode, or go on from there to draw from the posterior.
    max_iter, tol : int, float
        EM stops after `max_iter` sweeps, or when one gains less than `tol` for each row.
    n_chains, n_warmup, n_draws : int
        The Gibbs chains, and the sweeps that each first discards and then keeps.
    priors : dict, optional
        Constants of the priors, such as ``{"noise_shape": 2}``. The rest are scaled to the data.
    missing : {"drop", "error"}
        What to do about rows with NaN or infinity.
    standardize : bool
        Give each feature mean 0 and variance 1. The attributes are then in those units;
        the methods still work in the input's.
    random_state : int, RandomState or None
        Seeds the starting sample, the chains, and `sample`.

    Attributes
    ----------
    weights_, centers_, radii_ : ndarray of shapes (K,), (K, p), (K,)
        The mode, or the posterior means. An emptied sphere has almost no weight.
    bases_ : ndarray of shape (K, d + 1, p)
        Orthonormal rows that span each sphere's subspace.
    noise_ : float
        The noise's standard deviation in each feature.
    in_use_ : ndarray of shape (K + 1,)
        The posterior probability that 0, 1, ..., K spheres hold rows; for EM, 0 or 1.
    objectives_, n_iter_, converged_ : ndarray, int, bool
        EM's log posterior for each row at every sweep, its sweeps, and whether it met `tol`.
    diagnostics_ : dict
        For Gibbs sampling, `r_hat` and `ess` of quantities that ignore the labels.
    posterior_ : xarray.Dataset
        All parameters by (`chain`, `draw`), for ArviZ. EM has one draw.

    Examples
    --------
    >>> import dspherelets
    >>> ring = dspherelets.datasets.circle(600, noise=0.02)
    >>> X = np.vstack([ring[:400] * 2, ring[400:] + [2, 0]])
    >>> mixture = dspherelets.SphereletMixture(n_components=4).fit(X)
    >>> mixture.radii_[mixture.weights_ > 0.02].round(1)
    array([2., 1.])
    >>> mixture.predict([[-2, 0], [3, 0]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        manifold_dim: int = defaults.Mixture.MANIFOLD_DIM,
        *,
        n_components: int = defaults.Mixture.N_COMPONENTS,
        n_kernels: int = defaults.Mixture.N_KERNELS,
        method: str = defaults.Mixture.METHOD,
        max_iter: int = defaults.Mixture.MAX_ITER,
        tol: float = defaults.Mixture.TOL,
        n_chains: int = defaults.Mixture.N_CHAINS,
        n_warmup: int = defaults.Mixture.N_WARMUP,
        n_draws: int = defaults.Mixture.N_DRAWS,
        priors: Mapping[str, float] | None = None,
        missing: str = defaults.MISSING,
        standardize: bool = False,
        random_state: Any = defaults.RANDOM_STATE,
    ) -> None:
        self.manifold_dim = manifold_dim
        self.n_components = n_components
        self.n_kernels = n_kernels
        self.method = method
        self.max_iter = max_iter
        self.tol = tol
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.priors = priors
        self.missing = missing
        self.standardize = standardize
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        store: Location | None = None,
        points: bool = defaults.POINTS,
        group: str | None = None,
        variables: Sequence[str] | None = None,
        sample_dims: Sequence[str] | None = None,
        sample_axes: Sequence[int] | None = None,
        select: Mapping[str, Any] | None = None,
        feature_weights: Any = None,
        missing_value: float | Sequence[float] | None = None,
        weights: Any = None,
        memory_limit: int | str | None = None,
        overwrite: bool = False,
        checkpoint_rows: int | None = None,
        storage_options: Options = None,
        output_storage_options: Options = None,
    ) -> "SphereletMixture":
        """Fit the mixture to `X` (n, p), on the active Dask client if there is one.

        `y` is ignored, and the keywords are those of `dspherelets.fit`. With a `store` the fit
        checkpoints, and the same call resumes it. Only EM takes `weights`.
        """
        given = locals() | self.get_params() | {"random_state": seed_from(self.random_state)}
        settings, selection = checks.take(MixtureSettings, given), checks.take(Selection, given)
        running = checks.take(RunOptions, given)
        job = plan_mixture(X, store, settings, selection, running)
        return self._adopt(run_mixture(job, settings))

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Fit the mixture, with the keywords of `fit`, and return each row's sphere."""
        selection = Selection(select=options.get("select"))
        return self.fit(X, **options)._apply("label", X, selection, options.get("storage_options"))

    def predict(self, X: Any) -> Any:
        """Return each row's most probable sphere, of shape (n,)."""
        return self._apply("label", X)

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each sphere, of shape (n, K)."""
        return self._apply("probability", X)

    def score_samples(self, X: Any) -> Any:
        """Return each row's log density, of shape (n,)."""
        return self._apply("log_density", X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log density of the complete rows."""
        result = posterior_of(self)
        source, column = open_like(result.layout, X, Selection(), None), Column(np.float64)
        found = map_rows(source, result.predictor(), {"log_density": column})
        return float(np.nanmean(found["log_density"]))

    def denoise(self, X: Any) -> Any:
        """Return the posterior mean of each row's position before noise, in the shape of `X`."""
        return self._apply("denoised", X)

    def sample(self, n_samples: int = 1) -> tuple[Floats, Ints]:
        """Draw new rows (n_samples, p), and return them with their spheres (n_samples,)."""
        result = posterior_of(self)
        count = checks.whole("n_samples", n_samples, 1)
        rows, spheres = result.sample(count, seed_from(self.random_state))
        return result.features.restore(rows), spheres

    def save(
        self, store: Location, *, overwrite: bool = False, storage_options: Options = None
    ) -> None:
        """Write the fitted mixture to a Zarr store, without per-row outputs."""
        posterior_of(self).save(Folder(store, storage_options), overwrite=overwrite)

    @classmethod
    def load(cls, store: Location, *, storage_options: Options = None) -> "SphereletMixture":
        """Return the mixture in a store that `fit`, `save` or the command line wrote."""
        result = Posterior.read(Folder(store, storage_options))
        stored = {name: result.header["settings"][name] for name in cls().get_params()}
        stored["priors"] = stored["priors"] or None
        return cls(**stored)._adopt(result)

    @property
    def posterior_(self) -> "xarray.Dataset":
        """The draws."""
        return as_dataset(posterior_of(self).groups["posterior"])

    def _adopt(self, result: Posterior) -> "SphereletMixture":
        draws, facts = result.draws, result.header["model"]
        self._posterior = result
        self.weights_ = draws.weight.mean(axis=(0, 1))
        self.centers_ = draws.center.mean(axis=(0, 1))
        self.radii_ = draws.radius.mean(axis=(0, 1))
        self.bases_ = result.bases
        self.noise_ = float(np.sqrt(draws.noise_variance).mean())
        self.in_use_ = result.in_use()
        self.objectives_ = result.groups["em"]["objective"].values
        self.n_iter_, self.converged_ = len(self.objectives_), facts["converged"]
        self.diagnostics_ = facts["diagnostics"]
        self.n_features_in_ = result.layout.n_features
        return self

    def _apply(
        self, name: str, X: Any, selection: Selection | None = None, storage_options: Options = None
    ) -> Any:
        result = posterior_of(self)
        source = open_like(result.layout, X, selection or Selection(), storage_options)
        column = point_columns(np.float64, len(result.bases))[name]
        return map_like_input(X, source, result.predictor(), {name: column})[0]


def posterior_of(mixture: SphereletMixture) -> Posterior:
    """Return a mixture's result, or raise scikit-learn's NotFittedError."""
    check_is_fitted(mixture)
    return mixture._posterior
