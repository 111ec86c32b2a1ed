"""The nodes that are in memory to answer for some rows, and what is worked out from them."""

from functools import cached_property

from dspherelets import checks
from dspherelets.exceptions import SettingError, StoreError
from dspherelets.geometry.density.distribution import Density
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.pieces.registry import FAMILIES, kinds_of
from dspherelets.store.fits.parts import Fit


class Region:
    """A fit's nodes, with the rows that it keeps of them."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.nodes, self.sample = fit, fit.trunk, fit.sample.observed

    def pieces_of(self, kind: str) -> NodePieces:
        """Return each node's piece of one kind."""
        if checked_kind(self.fit, kind) not in kinds_of(FAMILIES):
            raise StoreError(
                f"This release does not know pieces of kind {kind}. Install a newer one."
            )
        return self.nodes.of_kind(kind)

    @cached_property
    def density(self) -> Density:
        """The distribution of the rows."""
        fit, nodes = self.fit, self.nodes
        if fit.moments is None or fit.held_out is None:
            raise fit.lacks("the distribution of its rows")
        rows, noise = (fit.held_out.observed, self.sample), fit.record.findings.noise
        return Density(nodes.tree, fit.moments, nodes.manifold_dim, *rows, fit.fillers, noise)

    @property
    def filler(self) -> Mixture | Rescaled | None:
        """What fills a row's gaps before it is placed, if the fit filled gaps."""
        if self.fit.record.settings["missing"] != "fill":
            return None
        return self.fit.fillers.likeliest if self.fit.fillers else self.density.mixture


def checked_kind(fit: Fit, kind: str) -> str:
    """Return `kind` if the fit has such pieces."""
    if kind not in fit.trunk.kinds and kind in kinds_of(FAMILIES):
        raise SettingError(f'This model has no {kind} pieces. Fit again with `kinds="all"`.')
    return checks.choice("kind", kind, fit.trunk.kinds)
