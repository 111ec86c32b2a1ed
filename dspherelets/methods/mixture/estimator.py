"""The mixture as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import dask
import numpy as np

from dspherelets import checks, defaults
from dspherelets.arrays import Floats, Ints
from dspherelets.engine.job import RunOptions
from dspherelets.engine.per_row import map_rows
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.keywords import split_keywords
from dspherelets.locations.paths import Location, Options
from dspherelets.methods.arguments import Examples, seed_from
from dspherelets.methods.mixture.fitting import plan_mixture, run_mixture
from dspherelets.methods.mixture.posterior import Posterior, point_columns
from dspherelets.methods.mixture.settings import MixtureSettings
from dspherelets.model.like_input import map_like_input, open_like
from dspherelets.sources import Selection
from dspherelets.store.folder import Folder
from dspherelets.store.points import Column
from dspherelets.store.tables import as_dataset

if TYPE_CHECKING:
    import xarray

require("sklearn", "mixture")

from sklearn.base import BaseEstimator, DensityMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

_PARAMETERS = [field.name for field in fields(MixtureSettings) if field.name != "points"]


class SphereletMixture(DensityMixin, BaseEstimator):
    """A Bayesian mixture of noisy spheres, for density, clusters and uncertainty.

    A row is a point on one of K spheres, placed by one of that sphere's L von Mises-Fisher
    kernels, plus Gaussian noise. Every method that takes `X` takes what `dspherelets.fit` takes,
    and gives NaN or -1 for rows with gaps. Results come in the container of `X`, and are lazy
    if that is not in memory. Features that do not match the fit's raise `InputError`.
    After Gibbs sampling, the methods average over 40 evenly spaced draws.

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
        :doc:`/mixture` lists them.
    missing : {"drop", "error"}
        What to do about rows with NaN or infinity.
    outliers : {"exclude", "keep", "error"}
        What to do about lone rows that lie far from all others, as in `dspherelets.fit`.
    standardize : bool
        Give each feature mean 0 and variance 1. The attributes, the priors and the stored
        parameters are then in those units; the methods still work in the input's.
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
        For Gibbs sampling, `r_hat` and `ess` of four quantities that do not change when the
        spheres swap numbers: `mean_log_density`, `noise_variance`, `weight_entropy` and
        `mean_log_radius`.

    Examples
    --------
    The members' examples all use this mixture of two crossing circles:

    >>> import numpy as np
    >>> import dspherelets
    >>> circle = dspherelets.datasets.circle(600, noise=0.02)
    >>> X = np.vstack([circle[:400] * 2, circle[400:] + [2, 0]])
    >>> mixture = dspherelets.SphereletMixture(n_components=4).fit(X)
    >>> mixture.radii_[mixture.weights_ > 0.02].round(1)
    array([2., 1.])
    """

    def __init__(
        self,
        manifold_dim: int = defaults.BayesianMixture.MANIFOLD_DIM,
        *,
        n_components: int = defaults.BayesianMixture.N_COMPONENTS,
        n_kernels: int = defaults.BayesianMixture.N_KERNELS,
        method: str = defaults.BayesianMixture.METHOD,
        max_iter: int = defaults.BayesianMixture.MAX_ITER,
        tol: float = defaults.BayesianMixture.TOL,
        n_chains: int = defaults.BayesianMixture.N_CHAINS,
        n_warmup: int = defaults.BayesianMixture.N_WARMUP,
        n_draws: int = defaults.BayesianMixture.N_DRAWS,
        priors: Mapping[str, float] | None = None,
        missing: str = defaults.MISSING,
        outliers: str = defaults.OUTLIERS,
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
        self.outliers = outliers
        self.standardize = standardize
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        store: Location | None = None,
        points: bool = defaults.POINTS,
        **keywords: Any,
    ) -> "SphereletMixture":
        """Fit the mixture, on the active Dask client if there is one.

        Parameters
        ----------
        X : anything that `dspherelets.fit` reads, with n rows of p features
        y : ignored
        store : path or URL, optional
            Where to write the result. The same call resumes an unfinished one.
        points : bool
            Whether the store gets each row's label, probabilities, density and denoised position.

        Other Parameters
        ----------------
        group, variables, sample_dims, sample_axes, select, use_coords
            As for `dspherelets.fit`.
        feature_weights, missing_value
            As for `dspherelets.fit`.
        weights
            As for `dspherelets.fit`, but only for EM. They are scaled to a mean of 1, and the
            start ignores them.
        memory_limit, overwrite, checkpoint_rows, storage_options, output_storage_options
            As for `dspherelets.fit`. An input that fits in `memory_limit` is read only once.

        Returns
        -------
        SphereletMixture
            This estimator.

        Raises
        ------
        SettingError
            If a parameter cannot work, or Gibbs sampling is given weights.
        InputError
            If `X` cannot be read, has too few rows, or all its rows are the same.
        StoreError
            If `store` holds something else.

        Examples
        --------
        >>> dspherelets.SphereletMixture(n_components=1).fit(3 * X[400:]).radii_.round(1)
        array([3.])
        """
        selection, running = split_keywords(
            keywords, Selection, RunOptions, without=("label", "n_files")
        )
        own: dict[str, Any] = {"points": points, "random_state": seed_from(self.random_state)}
        # A subclass may have further parameters.
        settings = MixtureSettings(**{name: getattr(self, name) for name in _PARAMETERS} | own)
        job = plan_mixture(X, store, settings, selection, running)
        return self._adopt(run_mixture(job, settings))

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Fit the mixture, with the keywords of `fit`, and return each row's sphere.

        Returns
        -------
        integers of shape (n,)

        Examples
        --------
        >>> labels = dspherelets.SphereletMixture(n_components=4).fit_predict(X)
        >>> labels[[0, -1]].tolist()
        [0, 1]
        """
        selection = Selection(select=options.get("select"))
        return self.fit(X, **options)._apply("label", X, selection, options.get("storage_options"))

    def predict(self, X: Any) -> Any:
        """Return each row's most probable sphere.

        Returns
        -------
        integers of shape (n,)
            From 0 to K - 1, and -1 for a row with gaps.

        Examples
        --------
        >>> mixture.predict([[-2, 0], [3, 0], [np.nan, 0]]).tolist()
        [0, 1, -1]
        """
        return self._apply("label", X)

    def predict_proba(self, X: Any) -> Any:
        """Return the probability that each row came from each sphere.

        Returns
        -------
        float64 values of shape (n, K)

        Examples
        --------
        >>> mixture.predict_proba([[3, 0]]).round(2)
        array([[0., 1., 0., 0.]])
        """
        return self._apply("probability", X)

    def score_samples(self, X: Any) -> Any:
        """Return each row's log density.

        Returns
        -------
        float64 values of shape (n,)
            For the units of X, also after a standardized fit.

        Examples
        --------
        >>> on, off = mixture.score_samples([[-2, 0], [-2.5, 0]])
        >>> bool(on > off + 10)
        True
        """
        return self._apply("log_density", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted mean log density of the complete rows. Higher is better.

        Returns
        -------
        float

        Examples
        --------
        >>> bool(np.isclose(mixture.score(X), mixture.score_samples(X).mean()))
        True
        """
        densities = np.ravel(self._log_densities(X))
        weights = Examples.of(densities, densities, sample_weight).weights
        is_known = ~np.isnan(densities)
        return float(np.average(densities[is_known], weights=weights[is_known]))

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion on the complete rows. Lower is better.

        Only spheres in use are charged for: after Gibbs sampling, their most probable number.
        Each has p + 1 + (d + 1)(p - d - 1) + L(d + 2) free parameters.

        Returns
        -------
        float
            The parameters times log n, less twice the log likelihood, as for scikit-learn's
            `GaussianMixture`.

        Raises
        ------
        InputError
            If `X` has no complete row.

        Examples
        --------
        >>> mixture.bic(X) < dspherelets.SphereletMixture(n_components=1).fit(X).bic(X)
        True
        """
        found = self._log_densities(X)
        total, rows = dask.compute(np.nansum(found), np.sum(~np.isnan(found)))
        if not rows:
            raise InputError("Every row has a gap, so there is no likelihood to take the BIC of.")
        return float(posterior_of(self).n_parameters() * np.log(rows) - 2 * total)

    def denoise(self, X: Any) -> Any:
        """Return the posterior mean of each row's position before noise.

        Returns
        -------
        float64 values of shape (n, p)

        Examples
        --------
        >>> abs(mixture.denoise([[3.06, 0]])).round(1)
        array([[3., 0.]])
        """
        return self._apply("denoised", X)

    def sample(self, n_samples: int = 1) -> tuple[Floats, Ints]:
        """Draw new rows from the mixture.

        Returns
        -------
        rows : ndarray of shape (n_samples, p)
        spheres : ndarray of shape (n_samples,)
            The sphere that each row came from.

        Examples
        --------
        >>> rows, spheres = mixture.sample(100)
        >>> float(np.linalg.norm(rows[spheres == 0], axis=1).mean().round(1))
        2.0
        """
        result = posterior_of(self)
        count = checks.whole("n_samples", n_samples, 1)
        rows, spheres = result.sample(count, seed_from(self.random_state))
        return result.layout.restore(result.features.restore(rows)), spheres

    def save(
        self, store: Location, *, overwrite: bool = False, storage_options: Options = None
    ) -> None:
        """Write the fitted mixture to a Zarr store, without per-row outputs.

        Raises
        ------
        StoreError
            If `store` holds something else, and that is no result or `overwrite` is not set.

        Examples
        --------
        >>> mixture.save("memory://mixture.zarr", overwrite=True)
        """
        posterior_of(self).save(Folder(store, storage_options), overwrite=overwrite)

    @classmethod
    def load(cls, store: Location, *, storage_options: Options = None) -> "SphereletMixture":
        """Return the mixture in a store that `fit`, `save` or the command line wrote.

        Raises
        ------
        StoreError
            If the store is unfinished, damaged, not a mixture, or replaced while it is read.

        Examples
        --------
        >>> mixture.save("memory://mixture.zarr", overwrite=True)
        >>> dspherelets.SphereletMixture.load("memory://mixture.zarr").n_components
        4
        """
        result = Posterior.read(Folder(store, storage_options))
        settings = {"outliers": "keep"} | result.header["settings"]  # as before release 2
        stored = {name: settings[name] for name in _PARAMETERS}
        stored["priors"] = stored["priors"] or None
        return cls(**stored)._adopt(result)

    @property
    def posterior_(self) -> "xarray.Dataset":
        """All parameters by (`chain`, `draw`), as a Dataset that ArviZ reads. EM has one draw.

        Examples
        --------
        >>> mixture.posterior_.radius.dims
        ('chain', 'draw', 'component')
        """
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

    def _log_densities(self, X: Any) -> Any:
        result = posterior_of(self)
        source, column = open_like(result.layout, X, Selection(), None), Column(np.float64)
        return map_rows(source, result.predictor(), {"log_density": column})["log_density"]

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
