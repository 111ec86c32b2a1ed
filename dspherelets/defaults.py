"""Each keyword's default, for the functions, their settings and the command line alike.

A keyword that is not here has None or False. This module imports nothing, so `--help` stays quick.
"""

SPLIT = "two-means"
HOLDOUT = 0.1
HOLDOUT_SPAN = 1
RANDOM_STATE = 0
MISSING = "drop"
OUTLIERS = "exclude"
POINTS = True
FOLDS = 5

#: The kind of piece that outputs are made of, and the plane that it is compared with.
KIND, PLANE_KIND = "best", "pca"
SEARCH = "routed"

#: The `manifold_dim` of the imputer, the classifier and the regressor.
PREDICTOR_DIM = 16


class Denoise:
    """The defaults of `denoise`."""

    MANIFOLD_DIM, REFERENCE_SIZE, METHOD = "auto", 65_536, "smbms"
    #: Each of these holds only if the other is given.
    N_NEIGHBORS, N_ITER = 40, 3


class Geodesic:
    """The defaults of `geodesic_distances`."""

    MANIFOLD_DIM, N_NEIGHBORS, REFERENCE_SIZE = 1, 20, 65_536
    EDGES = "arcs"


class Embed(Geodesic):
    """The defaults of `embed`."""

    REFERENCE_SIZE, N_COMPONENTS, PERPLEXITY = 20_000, 2, 30.0


class BayesianMixture:
    """The defaults of `SphereletMixture`."""

    MANIFOLD_DIM, N_COMPONENTS, N_KERNELS = 1, 10, 5
    METHOD, MAX_ITER, TOL = "em", 200, 1e-4
    N_CHAINS, N_WARMUP, N_DRAWS = 4, 200, 500
