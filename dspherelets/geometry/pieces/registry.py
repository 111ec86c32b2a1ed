"""The families of pieces that a fit can have. Their kinds appear in this order."""

from collections.abc import Iterable

from dspherelets.geometry.pieces.family import Family
from dspherelets.geometry.pieces.quadratic import Quadratics
from dspherelets.geometry.pieces.sphere_family import Spheres

#: The first is part of every fit.
FAMILIES: list[Family] = [Spheres(), Quadratics()]


def kinds_of(families: Iterable[Family]) -> tuple[str, ...]:
    """Return the labels of the dimension `kind`."""
    return tuple(kind for family in families for kind in family.kinds)


def families_for(kinds: Iterable[str]) -> list[Family]:
    """Return the families of a fit that has these kinds."""
    wanted = set(kinds)
    return FAMILIES[:1] + [family for family in FAMILIES[1:] if wanted & set(family.kinds)]
