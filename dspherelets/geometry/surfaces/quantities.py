"""What can be measured of a manifold at a row, and which models can measure it."""

from typing import NamedTuple


class Quantity(NamedTuple):
    """An output for each row."""

    dims: tuple[str, ...]  # after the rows
    meaning: str


QUANTITIES = {
    "tangents": Quantity(("manifold_axis", "feature"), "orthonormal tangent vectors"),
    "mean_curvature": Quantity((), "mean of the principal curvatures"),
    "normal": Quantity(("feature",), "unit normal"),
    "principal_curvatures": Quantity(("manifold_axis",), "curvatures, greatest first"),
    "signed_distance": Quantity((), "distance along the normal"),
    "signed_distance_std": Quantity((), "standard deviation of the signed distance, if unchanged"),
}
#: Those that only a surface with two sides has.
SIDED = ("normal", "principal_curvatures", "signed_distance", "signed_distance_std")


def lacking(name: str, manifold_dim: int, n_features: int, quadratic: bool) -> str:
    """Say what a quantity needs that such a model lacks; or return ""."""
    if name in SIDED and n_features != manifold_dim + 1:
        return (
            "needs a surface with two sides: one feature more than `manifold_dim`. Here that is "
            f"{manifold_dim}, with {n_features} features. Change it, or choose `variables`."
        )
    if name == "principal_curvatures" and manifold_dim > 1 and not quadratic:
        return 'needs quadratic pieces, since a sphere has one curvature. Fit with `kinds="all"`.'
    return ""
