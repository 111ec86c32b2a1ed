"""A fit's root attributes: how it was made, and what it found."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.sources import Layout
from dspherelets.store.header import Header
from dspherelets.store.points import GROUP


class Counts(NamedTuple):
    """The input's rows. Those of weight 0 are neither training nor held out."""

    total: int
    complete: int
    training: int
    held_out: int
    blank: int = 0  # rows with no value at all, or with no weight
    stray: int = 0  # until a pass has counted them, they are among the training and held-out rows

    @property
    def used(self) -> int:
        """The rows that were fitted or held out."""
        return self.training + self.held_out


class Findings(NamedTuple):
    """The sizes that a fit chose, and the scale that its errors recommend."""

    manifold_dim: int
    n_features: int
    max_depth: int
    min_samples_leaf: int
    sample_rows: int
    recommended_level: int
    noise: float | None  # None if no floor was reached
    cut: Mapping[str, Any]  # the default one, as its keyword and value
    dimension_range: Sequence[int] | None = None  # what the estimate allows, if d was estimated
    verdict: str | None = None
    recommended_levels: Mapping[str, int] = {}  # by kind; never written to
    fill_error: float | None = None  # the RMS error at values hidden like the real gaps


class Input(NamedTuple):
    """The input of the fit or of an update."""

    name: str
    layout: Layout


class Record:
    """The root attributes, which `header` has as they are stored."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.counts: Counts = _known(Counts, header["rows"])
        # Release 1.0.0 did not record the number of fitted features.
        found = {"n_features": self.inputs[0].layout.n_features} | header["model"]
        self.findings: Findings = _known(Findings, found)
        #: The keywords that decide the result.
        self.settings: Mapping[str, Any] = header["settings"]
        self.updates: Sequence[Mapping[str, Any]] = header.get("updates", ())
        self.warnings: Sequence[str] = header.get("warnings", ())
        self.release: str = header["versions"]["dspherelets"]
        #: Tells this result from another that takes its place. None without a store.
        self.job: str | None = header.get("job")
        self.has_points = GROUP in header.get("groups", ())

    @classmethod
    def of(cls, job: Header, counts: Counts, findings: Findings, holdout: Holdout) -> "Record":
        """Return the record of a job that has found this."""
        found = {"rows": counts._asdict(), "model": findings._asdict()}
        return cls(job | found | {"holdouts": [holdout.to_json()]})

    def with_findings(self, findings: Findings) -> "Record":
        """Return this record with other findings."""
        return Record(self.header | {"model": findings._asdict()})

    def has_output(self, name: str) -> bool:
        """Say whether the header lists a per-row output."""
        return name in self.header.get("arrays", {}).get(GROUP, ())

    def after(self, earlier: "Record", update: Mapping[str, Any]) -> "Record":
        """Return this record as that of an update of `earlier`."""
        history = {"earlier_inputs": earlier._inputs, "updates": [*earlier.updates, update]}
        return Record(self.header | history | {"holdouts": earlier._holdouts + self._holdouts})

    @cached_property
    def holdouts(self) -> list[Holdout | None]:
        """The rule that held out each input's rows, or None if an older release did that."""
        return [Holdout.from_json(one) if one else None for one in self._holdouts]

    @property
    def _holdouts(self) -> list[Header | None]:
        return list(self.header.get("holdouts") or [None] * len(self._inputs))

    @cached_property
    def inputs(self) -> list[Input]:
        """New rows are matched with the first. The per-row outputs are those of the last."""
        return [Input(one["name"], Layout.from_json(one["layout"])) for one in self._inputs]

    @property
    def _inputs(self) -> list[Header]:
        return [*self.header.get("earlier_inputs", ()), self.header["input"]]


def _known(cls: Any, values: Mapping[str, Any]) -> Any:
    """Later releases may add attributes."""
    return cls(**{name: values[name] for name in cls._fields if name in values})
