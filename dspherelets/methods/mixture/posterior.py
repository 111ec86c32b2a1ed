"""A mixture's result as plain arrays: its tables, and its predictions for rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Variable, values_of, with_gaps
from dspherelets.engine.blocks import Rows
from dspherelets.geometry.mixture.density import predict
from dspherelets.geometry.mixture.parameters import (
    MixtureParameters,
    Priors,
    draw_rows,
    parameters_per_sphere,
)
from dspherelets.geometry.rows.features import Features, complete_rows
from dspherelets.methods.mixture.draws import Draws
from dspherelets.sources import Layout
from dspherelets.store.fits.groups import features_from
from dspherelets.store.folder import Folder
from dspherelets.store.header import Header, check_same_job, read_header
from dspherelets.store.output import Output
from dspherelets.store.points import Column
from dspherelets.store.saving import save_tables
from dspherelets.store.tables import Table, naming_damage, read_table

#: Predictions average over at most this many draws, evenly spaced through the chains.
PREDICTIVE_DRAWS = 40

_GROUPS = ("posterior", "constant_data", "em", "features")
_DIMS = {
    "weight": ("component",),
    "center": ("component", "feature"),
    "radius": ("component",),
    "kernel_weight": ("component", "kernel"),
    "direction": ("component", "kernel", "axis"),
    "concentration": ("component", "kernel"),
}
#: The priors that differ between spheres, and the variable of the draws that each is about.
_PER_SPHERE = {"centers": "center", "radii": "radius", "concentrations": "concentration"}


def posterior_table(draws: Draws, feature_names: Array) -> Table:
    """Return the draws in the layout that ArviZ expects."""
    chains, count, components = draws.weight.shape
    sizes = {"chain": chains, "draw": count, "component": components}
    table = {dim: Variable((dim,), np.arange(size)) for dim, size in sizes.items()}
    for name, values in draws._asdict().items():
        table[name] = Variable(("chain", "draw", *_DIMS.get(name, ())), values)
    return table | {"feature": Variable(("feature",), feature_names)}


def constants_table(bases: Floats, priors: Priors) -> Table:
    """Return what stays fixed: the bases and the priors."""
    table = {}
    for name, value in priors._asdict().items():
        dims = _DIMS["center"][: np.ndim(value)]
        table[f"prior_{_PER_SPHERE.get(name, name)}"] = Variable(dims, np.asarray(value))
    return table | {"basis": Variable(("component", "axis", "feature"), bases)}


def point_columns(dtype: Any, n_components: int) -> dict[str, Column]:
    """Return the outputs for each row."""
    return {
        "label": Column(np.int32, {"long_name": "most probable component"}),
        "probability": Column(np.float64, inner=("component", n_components)),
        "log_density": Column(np.float64),
        "denoised": Column(dtype, {"long_name": "mean position before noise"}, features=True),
    }


@dataclass(frozen=True)
class BlockPredictor:
    """Gives a block's per-row outputs, in the input's units."""

    features: Features
    mixtures: list[MixtureParameters]

    def __call__(self, rows: Rows) -> dict[str, Array]:
        X = self.features.prepare(rows.values)
        complete = complete_rows(X)
        found = predict(self.mixtures, X[complete])
        log_density = found.log_density - np.log(self.features.scale).sum()
        return {
            "label": with_gaps(found.probabilities.argmax(axis=1), complete, -1),
            "probability": with_gaps(found.probabilities, complete),
            "log_density": with_gaps(log_density, complete),
            "denoised": self.features.restore(with_gaps(found.clean, complete)),
        }


class Posterior:
    """The root attributes and the tables of a fitted mixture."""

    def __init__(self, header: Header, groups: Mapping[str, Table]) -> None:
        self.header, self.groups = header, groups
        self.layout = Layout.from_json(header["input"]["layout"])
        self.features = features_from(groups["features"])
        self.draws = Draws._make(groups["posterior"][name].values for name in Draws._fields)
        self.bases: Floats = values_of(groups["constant_data"])["basis"]

    @classmethod
    def read(cls, folder: Folder) -> "Posterior":
        """Read a finished mixture."""
        header = read_header(folder, "mixture")
        with naming_damage(folder):
            groups = {name: read_table(folder, name) for name in _GROUPS}
            check_same_job(folder, header["job"])
            return cls(header, groups)

    def write_tables(self, output: Output) -> None:
        """Write every group but the per-row outputs."""
        for name, table in self.groups.items():
            output.write_table(name, table)

    def save(self, folder: Folder, *, overwrite: bool) -> None:
        """Write a result of its own, without per-row outputs."""

        def is_saved() -> bool:
            return all(map(np.array_equal, self.draws, Posterior.read(folder).draws))

        save_tables(folder, self.header, self.groups, is_saved, overwrite=overwrite)

    def mixtures(self, most: int = PREDICTIVE_DRAWS) -> list[MixtureParameters]:
        """Return evenly spaced draws."""
        total = self.draws.n_in_use.size
        indices = np.linspace(0, total - 1, min(most, total)).astype(int)
        return [self.draws.mixture(index, self.bases) for index in indices]

    def predictor(self) -> BlockPredictor:
        """Return what predicts rows."""
        return BlockPredictor(self.features, self.mixtures())

    def in_use(self) -> Floats:
        """Return the probability that 0, 1, ..., K spheres hold rows."""
        counts = self.draws.n_in_use.ravel()
        return np.bincount(counts, minlength=len(self.bases) + 1) / len(counts)

    def n_parameters(self) -> int:
        """Count the free parameters of the most probable number of spheres in use."""
        # The noise adds one, and the weights' sum takes one away.
        return int(self.in_use().argmax()) * parameters_per_sphere(self.mixtures(1)[0])

    def sample(self, count: int, seed: int) -> tuple[Floats, Ints]:
        """Draw rows from the posterior predictive, in fitted coordinates, with their spheres."""
        rng, mixtures = np.random.default_rng(seed), self.mixtures()
        sizes = rng.multinomial(count, np.full(len(mixtures), 1 / len(mixtures)))
        parts = [draw_rows(*pair, rng) for pair in zip(mixtures, sizes, strict=True)]
        rows, spheres = map(np.concatenate, zip(*parts, strict=True))
        order = rng.permutation(count)
        return rows[order], spheres[order]
