"""The group `branches`. Each branch has one chunk of every array, and is read only when needed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dspherelets.arrays import Array, Ints, names_along
from dspherelets.geometry.branches.tables import NodeTable
from dspherelets.store.chunks import Chunked
from dspherelets.store.fits.groups import KEPT_ROWS, branch_field
from dspherelets.store.fits.parts import Branch, KeptRows
from dspherelets.store.folder import Folder
from dspherelets.store.header import COMPLETE, HEADER_FILE, check_same_job, damaged, home_of
from dspherelets.store.lease import Claim
from dspherelets.store.output import Output
from dspherelets.store.tables import create_group, open_array, write_variables

GROUP = "branches"
_SAMPLES = ("sample", "held_out")


def _columns(branch: Branch) -> dict[str, Array]:
    kept = {
        f"{name}_{field}": values
        for name in _SAMPLES
        for field, values in getattr(branch, name)._asdict().items()
    }
    return {"parent_node": branch.nodes.parent, **branch.nodes.values, **kept}


def _arrays(folder: Folder, like: Branch, room: Sequence[int]) -> dict[str, Chunked]:
    sizes, arrays = dict(zip(_SAMPLES, room[1:], strict=True)), {}
    for name, values in _columns(like).items():
        size = next((sizes[own] for own in _SAMPLES if name.startswith(f"{own}_")), room[0])
        chunks = (1, max(size, 1), *values.shape[1:])
        arrays[name] = Chunked(folder, f"{GROUP}/{name}", chunks, values.dtype, shuffled=True)
    return arrays


def create_pages(
    output: Output, like: Branch, kinds: list[str], count: int, room: Sequence[int]
) -> None:
    """Make the group for `count` branches, with `room` in each for nodes, sample and held out."""

    def create(folder: Folder) -> None:
        create_group(folder, GROUP)
        write_variables(folder, GROUP, {"kind": names_along("kind", kinds)})
        for name, array in _arrays(folder, like, room).items():
            first, dims, meaning = _form(name, len(array.chunks) - 1, kinds)
            names = ("branch", "slot" if first == "slot" else f"{first}_row", *dims)
            array.create(names, (count, *array.chunks[1:]), {"long_name": meaning})

    output.create_unwritten(GROUP, create, _columns(like))


def _form(name: str, ndim: int, kinds: list[str]) -> tuple[str, list[str], str]:
    """Return what a column has a row for, its further dimensions, and its meaning."""
    for sample in _SAMPLES:
        if name.startswith(f"{sample}_"):
            dims, meaning = KEPT_ROWS[name.removeprefix(f"{sample}_")]
            return sample, dims.split()[1:], meaning
    return "slot", *branch_field(name, ndim, kinds)


class PageWriter:
    """Writes branches. Each owns its chunks, so any number of tasks may do that at once."""

    def __init__(self, claim: Claim, like: Branch, room: Sequence[int]) -> None:
        self._claim, self._arrays = claim, _arrays(claim.target, like, room)

    def __call__(self, number: int, branch: Branch) -> None:
        self._claim.check()
        for name, values in _columns(branch).items():
            self._arrays[name].write(number, values)


@dataclass(frozen=True)
class StoredPages:
    """The branches of a finished `job`'s result, or without one, of a result in the making."""

    folder: Folder
    job: str | None
    names: tuple[str, ...]  # of the values by node
    sizes: Ints
    trunk_size: int
    _arrays: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    #: The header's bytes, once the group is known to be in its final place.
    _settled: list[bytes | None] = field(default_factory=list, init=False, repr=False)

    @property
    def room(self) -> Sequence[int]:
        """The most nodes, training rows and held-out rows that a branch may keep."""
        names = ("parent_node", *(f"{name}_weight" for name in _SAMPLES))
        return [len(self.read(name, 0)) for name in names]

    def __getitem__(self, number: int) -> Branch:
        return Branch(self.nodes(number), *(self._kept(name, number) for name in _SAMPLES))

    def nodes(self, number: int) -> NodeTable:
        """Return a branch's nodes alone. Each of their values is read when it is first used."""
        size = int(self.sizes[number])
        parent = self.read("parent_node", number)[:size]
        return NodeTable(self.trunk_size + np.arange(size), parent, _Values(self, number))

    def _kept(self, name: str, number: int) -> KeptRows:
        rows = KeptRows._make(self.read(f"{name}_{field}", number) for field in KeptRows._fields)
        return KeptRows._make(values[~np.isnan(rows.weight)] for values in rows)

    def read(self, name: str, number: int) -> Array:
        """Return a branch's chunk of an array, with its padding."""
        home, path = self.folder if self._settled else self._home(), f"{GROUP}/{name}"
        try:
            if name not in self._arrays:
                self._arrays[name] = open_array(home, path)
            array = self._arrays[name]
            return Chunked(home, path, (1, *array.shape[1:]), array.dtype, True).read(number)[0]
        except (FileNotFoundError, RuntimeError, ValueError) as error:
            raise damaged(self.folder, f"in {GROUP}, {name} cannot be read: {error}") from error
        finally:
            self._home()

    def _home(self) -> Folder:
        """Return where the group is, or raise if another result has taken its place."""
        if self.job is None or (content := self.folder.get(HEADER_FILE)) in self._settled:
            return self.folder
        header = check_same_job(self.folder, self.job)
        if header["status"] == COMPLETE:
            self._settled[:] = [content]
        return home_of(self.folder, header, GROUP)


class _Values(Mapping[str, Array]):
    def __init__(self, pages: StoredPages, number: int) -> None:
        self._pages, self._number = pages, number
        self._read: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._pages.names:
            raise KeyError(name)
        if name not in self._read:
            size = self._pages.sizes[self._number]
            self._read[name] = self._pages.read(name, self._number)[:size].copy()
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._pages.names

    def __iter__(self) -> Iterator[str]:
        return iter(self._pages.names)

    def __len__(self) -> int:
        return len(self._pages.names)


@dataclass(frozen=True)
class HeldPages:
    """The branches of a fit that has no store."""

    branches: list[Branch]
    room: Sequence[int]

    def __getitem__(self, number: int) -> Branch:
        return self.branches[number]

    def nodes(self, number: int) -> NodeTable:
        """Return a branch's nodes alone."""
        return self.branches[number].nodes


def node_names(arrays: Iterable[str]) -> tuple[str, ...]:
    """Return those of the group's arrays that are a branch's values by node."""
    others = tuple(f"{name}_" for name in _SAMPLES)
    return tuple(n for n in arrays if n not in ("kind", "parent_node") and not n.startswith(others))
