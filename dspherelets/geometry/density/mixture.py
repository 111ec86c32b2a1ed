"""The Gaussians of a tree's leaves as a mixture, searched from the root with a beam."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.density.conditioning import (
    ExtraOutputs,
    Gaussians,
    RowsWithGaps,
    condition,
)
from dspherelets.geometry.density.scoring import score_pairs
from dspherelets.geometry.kernels.hashing import FILL_STREAM, uniforms
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.rows.features import complete_rows
from dspherelets.geometry.rows.repeats import row_hashes
from dspherelets.geometry.tree.walks import count_children

_BEAM = 8  # nodes that a row keeps at each level
_HOPELESS = 12.0  # A node whose log density is this far below the best one's is dropped.
_CLOSE = 1.0  # A row is crowded if the beam drops a node that is at most this far below.
_REMOTEST = 1e30  # keeps deviations finite
_CHUNK_ROWS, _CHUNK_VALUES = 4096, 2**18
# A density needs no row for each pair, so more wide rows can share the reading of a node.
_DENSITY_BATCHES = 4


class Responsibilities(NamedTuple):
    """The components that a chunk's rows may come from, as pairs in the order of the nodes."""

    place: Ints  # (n,) where the rows are in the block
    rows: RowsWithGaps
    log_density: Floats  # (n,)
    row: Ints  # (pairs,)
    node: Ints  # (pairs,)
    share: Floats  # (pairs,) the responsibilities

    def average(self, values: Floats) -> Floats:
        """Return each row's mean over its components of `values` (pairs, columns)."""
        return weighted_sums(values, self.row, self.share, len(self.place))

    def drawn(self) -> "Responsibilities":
        """Keep one component for each row, by its chance and a hash of the row's values."""
        values = np.ascontiguousarray(self.rows.values + 0.0)
        keys = row_hashes(values).view(np.int64)[self.row] + self.node
        wait = -np.log1p(-uniforms(0, FILL_STREAM, keys)) / self.share
        first = np.full(len(self.place), np.inf)
        np.minimum.at(first, self.row, wait)
        won = wait == first[self.row]
        return self._replace(row=self.row[won], node=self.node[won], share=np.ones(won.sum()))


class Filled(NamedTuple):
    """Rows with their gaps filled."""

    values: Array  # (n, p)
    deviation: Floats  # (n, p) 0 where a value is observed
    #: (n,) the squared distance from a row's cells over the usual one inside them, and at least 1.
    remoteness: Floats


class Mixture(NamedTuple):
    """Nodes in breadth-first order. The leaves are the components; the others guide the search."""

    parent: Ints
    gaussians: Gaussians
    n_features: int
    #: 1 / the degrees of freedom of Student's t with the same covariances. 0 leaves them Gaussian.
    tails: float = 0.0

    @property
    def batch(self) -> int:
        """The number of rows that are searched together."""
        return max(min(_CHUNK_ROWS, _CHUNK_VALUES // self.n_features), 16)

    def posteriors(
        self, X: Array, *, blending: bool = False, batches: int = 1
    ) -> Iterator[Responsibilities]:
        """Yield the components of the rows of X (n, p) that have an observed feature.

        A row that shows little of itself lies in more cells than the beam holds. For `blending`
        their expectations it then stops at the larger cells, which leave none of them out.
        """
        count = count_children(self.parent)
        # A leaf stands for itself at every deeper level.
        first = np.where(count > 0, 1 + np.cumsum(count) - count, np.arange(len(count)))
        top, steps = _start(first, count)
        number, size = np.maximum(count, 1), min(batches * self.batch, _CHUNK_ROWS)
        for start in range(0, len(X), size):
            place = start + np.flatnonzero(np.isfinite(X[start : start + size]).any(axis=1))
            if not len(place):
                continue
            rows = RowsWithGaps.of(_taken(X, place))
            order = np.lexsort((rows.pattern, rows.gaps[rows.pattern]))
            row, node = np.tile(order, len(top)), np.repeat(top, len(order))
            alone, ended = blending and len(count) == 1, []
            score = np.zeros(len(row)) if alone else self._scores(rows, row, node)
            for _ in range(steps):
                kept_row, kept, _, _, crowded = _best(row, node, score, len(place), _BEAM)
                if blending and crowded.any():
                    ended.append(_pairs_of(crowded, row, node, score))
                    kept_row, kept = _pairs_of(~crowded, kept_row, kept)
                row, node = _children(kept_row, kept, first, number)
                score = self._scores(rows, row, node)
            if ended:
                ended.append([row, node, score])
                row, node, score = map(np.concatenate, zip(*ended, strict=True))
            row, node, score, best, _ = _best(row, node, score, len(place), 4 * _BEAM)
            share = np.exp(score - best[row])
            whole = np.bincount(row, share)
            yield Responsibilities(place, rows, best + np.log(whole), row, node, share / whole[row])

    def _scores(self, rows: RowsWithGaps, row: Ints, node: Ints) -> Floats:
        """Return each pair's log of share × density."""
        score, _, distance = score_pairs(self.gaussians, rows, row, node)
        if not self.tails:
            return score - distance / 2
        nu, pattern, seen = 1 / self.tails, rows.pattern[row], self.n_features - rows.gaps
        counts, place = np.unique(seen, return_inverse=True)
        gammas = np.array([math.lgamma((nu + m) / 2) - math.lgamma(nu / 2) for m in counts])
        score += (gammas[place] - seen / 2 * math.log(nu / 2 - 1))[pattern]
        distance /= nu - 2
        score -= ((nu + seen) / 2)[pattern] * np.log1p(distance, out=distance)
        return score

    def _entropies(self, found: Responsibilities) -> Floats:
        """Return about the entropy that is left in each pair's gaps."""
        _, entropy, distance = score_pairs(self.gaussians, found.rows, found.row, found.node)
        if not self.tails:
            return entropy
        # A row that is far out in what is seen of it is likely to be so in its gaps too.
        nu, gaps = 1 / self.tails, found.rows.gaps[found.rows.pattern[found.row]]
        return entropy + gaps / 2 * np.log((nu - 2 + distance) / (nu - 2 + self.n_features - gaps))

    def log_density(self, X: Array) -> Floats:
        """Return the log density of each row's observed features; NaN if it has none."""
        out = np.full(len(X), np.nan)
        for found in self.posteriors(X, batches=_DENSITY_BATCHES):
            out[found.place] = found.log_density
        return out

    def typicality(self, X: Array) -> Floats:
        """Return the log density to be expected of each row, were its gaps observed too."""
        out = np.full(len(X), np.nan)
        for found in self.posteriors(X, batches=_DENSITY_BATCHES):
            out[found.place] = found.log_density
            if found.rows.gaps.any():
                out[found.place] -= found.average(self._entropies(found)[:, None])[:, 0]
        return out

    def fill(self, X: Array, *, plausibly: bool = False) -> Array:
        """Return a copy of X with the expected value in each gap. An empty row stays NaN.

        Where a row could lie on several sheets, that value lies between them. A row that is
        filled `plausibly` lies on one, since only one of its components is asked.
        """
        out, gappy = _with_gaps(X)
        for found in self.posteriors(_taken(X, gappy), blending=not plausibly):
            found = found.drawn() if plausibly else found
            _move(out, gappy[found.place], found.average(self.expect(found).expected), None)
        return out

    def fill_deviation(self, X: Array) -> Filled:
        """Return what `fill` does, and how sure that is. Components count as Gaussian."""
        (out, gappy), p = _with_gaps(X), self.n_features
        variance, remoteness = np.where(np.isnan(out), np.nan, np.zeros(X.shape)), np.ones(len(X))
        for found in self.posteriors(_taken(X, gappy), blending=True):
            at, each = gappy[found.place], self.expect(found, variance=True)
            moved = found.average(each.expected)
            spread = each.variance + (each.expected - moved[found.row]) ** 2
            _move(out, at, moved, None)
            variance[at], remoteness[at] = found.average(spread)[:, :p], self._remoteness(found)
        return Filled(out, np.sqrt(variance), remoteness)

    def _remoteness(self, found: Responsibilities) -> Floats:
        distance = score_pairs(self.gaussians, found.rows, found.row, found.node)[2]
        seen = self.n_features - found.rows.gaps[found.rows.pattern]
        return ((1 + found.average(distance[:, None])[:, 0]) / (1 + seen)).clip(1, _REMOTEST)

    def denoise(self, X: Array, noise: float, steps: Floats | float = 1.0) -> Floats:
        """Return the expected clean rows (Tweedie's formula). No variance may be below noise².

        Each observed feature makes a share of that move, which `steps` give.
        """
        out, shares = _copied(X, float), np.full(X.shape[1], steps, float)
        for found in self.posteriors(X):
            _move(out, found.place, found.average(self.expect(found, noise=noise).expected), shares)
        return out

    def expect(
        self, found: Responsibilities, *, variance: bool = False, noise: float = 0.0
    ) -> ExtraOutputs:
        """Return what each of a row's components expects of it."""
        shape = len(found.row), found.rows.values.shape[1]
        spread = np.zeros(shape if variance else (0, 0))
        wanted = ExtraOutputs(np.zeros(shape), spread, noise_variance=float(noise) ** 2)
        condition(self.gaussians, found.rows, found.row, found.node, wanted)
        return wanted

    def draw(self, n: int, seed: int) -> Floats:
        """Return n random rows."""
        model, p, rng = self.gaussians, self.n_features, np.random.default_rng(seed)
        leaves = np.setdiff1d(np.arange(len(self.parent)), self.parent)
        share = np.exp(model.log_share[leaves])
        sizes, order = rng.multinomial(n, share / share.sum()), rng.permutation(n)
        out = np.empty((n, p))
        for k, at in zip(leaves, np.split(order, np.cumsum(sizes)[:-1]), strict=True):
            if not len(at):
                continue
            matrix, offsets = model.matrix[k, :, :p], rng.normal(size=(len(at), p))
            if model.spectrum.shape[1]:
                offsets *= np.sqrt(model.rest[k])
                offsets += rng.normal(size=(len(at), len(matrix))) @ matrix
            else:
                offsets = np.linalg.solve(np.linalg.cholesky(matrix).T, offsets.T).T
            if self.tails:
                nu = 1 / self.tails
                offsets *= np.sqrt((nu - 2) / rng.chisquare(nu, (len(at), 1)))
            out[at] = model.mean[k, :p] + offsets
        return out


def _pairs_of(chosen: Array, row: Ints, *fields: Array) -> list[Array]:
    at = np.flatnonzero(chosen[row])
    return [field[at] for field in (row, *fields)]


def _taken(X: Array, at: Ints) -> Array:
    """Return some rows in their order, without a copy if they follow each other."""
    return X[at[0] : at[-1] + 1] if len(at) and at[-1] - at[0] < len(at) else X[at]


def _copied(X: Array, dtype: Any) -> Array:
    """Return a copy of X whose gaps are all NaN."""
    out = X.astype(dtype, "C")
    out[np.isinf(out)] = np.nan
    return out


def _with_gaps(X: Array) -> tuple[Array, Ints]:
    """Return such a copy, and the rows that have any gap."""
    return _copied(X, np.result_type(X, 0.0)), np.flatnonzero(~complete_rows(X))


@kernel
def _move(out: Array, at: Ints, expected: Floats, shares: Floats | None) -> None:
    """Fill the gaps of some rows, and add `shares` of the moves to their other features.

    Gaps fall at random, and NumPy's `where` would branch on each.
    """
    for i in range(len(at)):
        row = np.uint64(at[i])
        for j in range(out.shape[1]):
            own, other = out[row, j], expected[i, j]
            moved = own if shares is None else own + shares[j] * other
            out[row, j] = moved if own == own else other


def _start(first: Ints, count: Ints) -> tuple[Ints, int]:
    """Return the first level's nodes that overfill the beam, and the number of levels below."""
    top, steps, last = np.zeros(1, np.int64), 0, 0
    while len(top) <= _BEAM and count[top].any():
        top = np.sort(np.concatenate([first[k] + np.arange(max(count[k], 1)) for k in top]))
    level = top
    while (level := level[count[level] > 0]).size:
        last = first[level[-1]] + count[level[-1]]
        level, steps = np.arange(first[level[0]], last), steps + 1
    return top, steps


@kernel
def _best(
    row: Ints, node: Ints, score: Floats, n: int, most: int
) -> tuple[Ints, Ints, Floats, Floats, Array]:
    """Keep each row's likeliest pairs, in their order.

    Also return each row's highest score, and whether it has lost a pair that comes close to that.
    """
    # Which pairs stay cannot be predicted, so only the ranking of crowded rows branches.
    best, size = np.empty(n), np.zeros(n, np.int64)
    best.fill(-np.inf)
    for pair in range(len(row)):
        i = np.uint64(row[pair])
        best[i] = score[pair] if score[pair] > best[i] else best[i]
    hopeful, count = np.empty(len(row), np.int64), 0
    for pair in range(len(row)):
        i = np.uint64(row[pair])
        has_hope = score[pair] >= best[i] - _HOPELESS
        hopeful[np.uint64(count)] = pair
        count, size[i] = count + has_hope, size[i] + has_hope

    stop = np.cumsum(size)
    scores, rank = np.empty(count), np.zeros(count, np.int64)
    place, start = np.empty(count, np.int64), stop.copy()
    for k in range(count - 1, -1, -1):
        i = np.uint64(row[np.uint64(hopeful[k])])
        start[i] -= 1
        scores[np.uint64(start[i])], place[np.uint64(start[i])] = score[np.uint64(hopeful[k])], k
    for own in range(n):
        for a in range(np.uint64(start[own]), np.uint64(stop[own] if size[own] > most else 0)):
            ahead = 0
            for b in range(np.uint64(start[own]), np.uint64(stop[own])):
                ahead += (scores[b] > scores[a]) | ((scores[b] == scores[a]) & (b < a))
            rank[np.uint64(place[a])] = ahead

    rows, nodes, kept = np.empty(count, np.int64), np.empty(count, np.int64), np.uint64(0)
    crowded = np.zeros(n, np.bool_)
    for k in range(count):
        at = np.uint64(hopeful[k])
        if rank[k] == most:
            crowded[row[at]] = score[at] > best[row[at]] - _CLOSE
        rows[kept], nodes[kept], scores[kept] = row[at], node[at], score[at]
        kept += np.uint64(rank[k] < most)
    return rows[:kept], nodes[:kept], scores[:kept], best, crowded


@kernel
def _children(row: Ints, node: Ints, first: Ints, number: Ints) -> tuple[Ints, Ints]:
    """Put each node's children in its place. A node's pairs stay together and in order."""
    size = 0
    for k in node:
        size += number[k]
    rows, nodes = np.empty(size, np.int64), np.empty(size, np.int64)
    start = at = 0
    for stop in range(1, len(row) + 1):
        if stop == len(row) or node[stop] != node[start]:
            for child in range(number[node[start]]):
                for pair in range(start, stop):
                    rows[at], nodes[at] = row[pair], first[node[start]] + child
                    at += 1
            start = stop
    return rows, nodes


@kernel
def weighted_sums(values: Floats, row: Ints, share: Floats, n: int) -> Floats:
    """Return Σ share × values over the pairs of each of n rows."""
    sums = np.zeros((n, values.shape[1]))
    for pair in range(len(row)):
        for j in range(values.shape[1]):
            sums[row[pair], j] += share[pair] * values[pair, j]
    return sums
