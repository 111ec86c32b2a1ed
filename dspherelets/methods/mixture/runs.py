"""Runs of sweeps, which checkpoint and resume: EM to a mode, and Gibbs chains around it."""

import logging
import time
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.engine.progress import Progress
from dspherelets.geometry.mixture.choices import Draw, Mode
from dspherelets.geometry.mixture.parameters import Mixture, Priors
from dspherelets.geometry.mixture.sums import EXPECTED, Sums
from dspherelets.geometry.mixture.updates import objective, update
from dspherelets.methods.mixture.draws import Draws
from dspherelets.methods.mixture.settings import MixtureSettings
from dspherelets.methods.mixture.sweeps import Sweeper
from dspherelets.store.checkpoints import Checkpoints

logger = logging.getLogger(__name__)

#: Chains start from a posterior given this share of the evidence, so that they start apart.
_STARTING_EVIDENCE = 0.1
#: Work between checkpoints takes at least this many times as long as saving one.
_WORK_PER_SAVE = 50


class Climb(NamedTuple):
    """EM so far: its latest mixture, the sums under that, and the objective at each sweep."""

    mixture: Mixture
    sums: Sums
    objectives: Floats  # for each row

    def converged(self, tol: float) -> bool:
        """Say whether the last sweep gained less than `tol`."""
        return len(self.objectives) > 1 and bool(np.diff(self.objectives[-2:])[0] < tol)


class _Chains(NamedTuple):
    sweeps: int
    mixtures: tuple[Mixture, ...]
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


def run_em(sweep: Sweeper, start: Mixture, priors: Priors, settings: MixtureSettings) -> Climb:
    """Climb from `start` until a sweep gains less than `tol`, or for `max_iter` sweeps."""

    def measure(mixture: Mixture, earlier: Floats) -> Climb:
        [sums] = sweep([mixture], [EXPECTED])
        value = objective(mixture, sums, priors) / sweep.n_rows
        return Climb(mixture, sums, np.append(earlier, value))

    def finished(climb: Climb) -> bool:
        return climb.converged(settings.tol) or len(climb.objectives) >= settings.max_iter

    checkpoints = sweep.scan.checkpoints
    saver = _Saver(checkpoints, "em")
    saved = checkpoints.load("em")
    if saved:
        logger.info("em: %s sweeps done in an earlier run", len(saved.objectives))
    climb = saved or measure(start, np.empty(0))
    progress = _progress("em", sweep, len(climb.objectives), settings.max_iter)
    while not finished(climb):
        climb = measure(update(climb.mixture, climb.sums, priors, Mode()), climb.objectives)
        saver.offer(climb, last=finished(climb))
        progress.advance(sweep.n_rows)
    _progress("em", sweep, len(climb.objectives), len(climb.objectives))  # It may end early.
    return climb


def run_gibbs(sweep: Sweeper, mode: Climb, priors: Priors, settings: MixtureSettings) -> Draws:
    """Run all chains in step, so that they share each pass, and return their draws."""
    chains, total = range(settings.n_chains), settings.n_warmup + settings.n_draws

    def generators(number: int) -> list[np.random.Generator]:
        return [np.random.default_rng([settings.random_state, number, chain]) for chain in chains]

    weak = mode.sums.scaled(_STARTING_EVIDENCE)
    starts = tuple(update(mode.mixture, weak, priors, Draw(rng)) for rng in generators(0))
    fresh = _Chains(0, starts, Draws.empty(mode.mixture, settings.n_chains, settings.n_draws))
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
        saver.offer(_Chains(number, mixtures, draws), last=number == total)
        progress.advance(sweep.n_rows)
    return draws


def _progress(name: str, sweep: Sweeper, done: int, total: int) -> Progress:
    return Progress(name, done * sweep.n_rows, total * sweep.n_rows)
