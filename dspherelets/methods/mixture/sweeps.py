"""Sweeps over the input, which checkpoint and resume: EM to a mode, and Gibbs chains around it.

A sweep is one pass that takes the sums of several mixtures at once.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.engine.blocks import Rows
from dspherelets.engine.progress import Progress
from dspherelets.engine.scan import Scan
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.mixture.parameters import MixtureParameters, Priors
from dspherelets.geometry.mixture.sums import EXPECTED, Sums, summarize
from dspherelets.geometry.mixture.updates import Draw, Mode, objective, update
from dspherelets.geometry.rows.features import Features, complete_rows
from dspherelets.methods.mixture.draws import Draws
from dspherelets.methods.mixture.settings import MixtureSettings
from dspherelets.store.checkpoints import Checkpoints

logger = logging.getLogger(__name__)

#: Chains start from a posterior given this share of the evidence, so that they start apart.
_STARTING_EVIDENCE = 0.1
#: Work between checkpoints takes at least this many times as long as saving one.
_WORK_PER_SAVE = 50


@dataclass(frozen=True)
class Screen:
    """Tells the rows that count. As a pass, it counts the strays among them."""

    features: Features
    fence: Fence

    def usable(self, rows: Rows) -> tuple[Array, Array, Array]:
        """Return the fitted coordinates, which rows are complete, and which of those are stray."""
        X = self.features.prepare(rows.values)
        complete = complete_rows(rows.values[:, self.features.used])
        if rows.weights is not None:
            complete &= np.isfinite(rows.weights) & (rows.weights > 0)
        return X, complete, complete & self.fence.outside(rows.values)

    def start(self) -> int:
        return 0

    def add(self, strays: int, rows: Rows) -> int:
        return strays + int(self.usable(rows)[2].sum())

    def merge(self, first: int, second: int) -> int:
        return first + second


@dataclass(frozen=True)
class _SweepPass:
    screen: Screen
    mixtures: Sequence[MixtureParameters]
    keys: Sequence[int]

    def start(self) -> tuple[Sums, ...]:
        return tuple(map(Sums.zeros, self.mixtures))

    def add(self, sums: tuple[Sums, ...], rows: Rows) -> tuple[Sums, ...]:
        X, complete, stray = self.screen.usable(rows)
        counted, weights, positions = complete & ~stray, rows.weights, rows.positions
        if weights is not None:
            weights = weights[counted]
        if not counted.all():
            X, positions = X[counted], positions[counted]
        block = tuple(
            summarize(mixture, X, weights=weights, positions=positions, key=key)
            for mixture, key in zip(self.mixtures, self.keys, strict=True)
        )
        return self.merge(sums, block)

    def merge(self, first: tuple[Sums, ...], second: tuple[Sums, ...]) -> tuple[Sums, ...]:
        return tuple(Sums(*map(np.add, a, b)) for a, b in zip(first, second, strict=True))


@dataclass(frozen=True)
class Sweeper:
    """Sweeps over an input of which `n_rows` rows count."""

    scan: Scan
    screen: Screen
    n_rows: int

    def __call__(
        self, mixtures: Sequence[MixtureParameters], keys: Sequence[int]
    ) -> Sequence[Sums]:
        """Return each mixture's sums, as `summarize` takes them for its key."""
        totals = self.scan.reduce(None, _SweepPass(self.screen, mixtures, keys))
        if not self.scan.source.weighted:
            return totals
        # With weights of mean 1, their unit does not decide how much the priors count.
        return [sums.scaled(self.n_rows / sums.counts.sum()) for sums in totals]


class EMState(NamedTuple):
    """EM so far: its latest mixture, the sums under that, and the objective at each sweep."""

    mixture: MixtureParameters
    sums: Sums
    objectives: Floats  # for each row

    def converged(self, tol: float) -> bool:
        """Say whether the last sweep gained less than `tol`."""
        return len(self.objectives) > 1 and bool(np.diff(self.objectives[-2:])[0] < tol)


class _GibbsState(NamedTuple):
    sweeps: int
    mixtures: tuple[MixtureParameters, ...]
    draws: Draws


class _Saver:
    """Checkpoints a run as often as is cheap: every sweep if sweeps are slow."""

    def __init__(self, checkpoints: Checkpoints, name: str) -> None:
        self._checkpoints, self._name, self._due = checkpoints, name, 0.0

    def offer(self, record: Any, *, last: bool) -> None:
        if (before := time.monotonic()) >= self._due or last:
            self._checkpoints.save(self._name, record)
            after = time.monotonic()
            self._due = after + _WORK_PER_SAVE * (after - before)


def run_em(
    sweep: Sweeper, start: MixtureParameters, priors: Priors, settings: MixtureSettings
) -> EMState:
    """Climb from `start` until a sweep gains less than `tol`, or for `max_iter` sweeps."""

    def measure(mixture: MixtureParameters, earlier: Floats) -> EMState:
        [sums] = sweep([mixture], [EXPECTED])
        value = objective(mixture, sums, priors) / sweep.n_rows
        return EMState(mixture, sums, np.append(earlier, value))

    def finished(state: EMState) -> bool:
        return state.converged(settings.tol) or len(state.objectives) >= settings.max_iter

    checkpoints = sweep.scan.checkpoints
    saver = _Saver(checkpoints, "em")
    saved = checkpoints.load("em")
    if saved:
        logger.info("em: %s sweeps done in an earlier run", len(saved.objectives))
    state = saved or measure(start, np.empty(0))
    progress = _progress("em", sweep, len(state.objectives), settings.max_iter)
    while not finished(state):
        state = measure(update(state.mixture, state.sums, priors, Mode()), state.objectives)
        saver.offer(state, last=finished(state))
        progress.advance(sweep.n_rows)
    _progress("em", sweep, len(state.objectives), len(state.objectives))  # It may end early.
    return state


def run_gibbs(sweep: Sweeper, mode: EMState, priors: Priors, settings: MixtureSettings) -> Draws:
    """Run all chains in step, so that they share each pass, and return their draws."""
    chains, total = range(settings.n_chains), settings.n_warmup + settings.n_draws

    def generators(number: int) -> list[np.random.Generator]:
        return [np.random.default_rng([settings.random_state, number, chain]) for chain in chains]

    weak = mode.sums.scaled(_STARTING_EVIDENCE)
    starts = tuple(update(mode.mixture, weak, priors, Draw(rng)) for rng in generators(0))
    fresh = _GibbsState(0, starts, Draws.empty(mode.mixture, settings.n_chains, settings.n_draws))
    done, mixtures, draws = sweep.scan.checkpoints.load("gibbs") or fresh
    if done:
        logger.info("gibbs: %s sweeps done in an earlier run", done)
    saver, progress = (
        _Saver(sweep.scan.checkpoints, "gibbs"),
        _progress("gibbs", sweep, done, total),
    )
    for number in range(done + 1, total + 1):
        rngs = generators(number)
        sums = sweep(mixtures, [int(rng.integers(2**63)) for rng in rngs])
        if number > settings.n_warmup:
            for chain in chains:
                draws.record((chain, number - settings.n_warmup - 1), mixtures[chain], sums[chain])
        mixtures = tuple(update(mixtures[c], sums[c], priors, Draw(rngs[c])) for c in chains)
        saver.offer(_GibbsState(number, mixtures, draws), last=number == total)
        progress.advance(sweep.n_rows)
    return draws


def _progress(name: str, sweep: Sweeper, done: int, total: int) -> Progress:
    return Progress(name, done * sweep.n_rows, total * sweep.n_rows)
