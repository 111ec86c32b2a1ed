"""From an input to a fitted mixture, and to a result store."""

import math
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Variable
from dspherelets.engine.job import Job, RunOptions, StartedJob, selection_record
from dspherelets.engine.per_row import Uncounted, write_rows
from dspherelets.engine.plan import Demand
from dspherelets.engine.progress import Progress
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import InputError, SettingError
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.survey import run_survey
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.mixture.parameters import MixtureParameters, Priors
from dspherelets.geometry.mixture.start import Starter
from dspherelets.geometry.rows.features import Features
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.rows.sampling import Quota
from dspherelets.geometry.tree.growth import grow_tree
from dspherelets.locations.paths import Location
from dspherelets.methods.mixture import posterior
from dspherelets.methods.mixture.draws import Draws, diagnose, import_arviz, warn_of_disagreement
from dspherelets.methods.mixture.posterior import Posterior
from dspherelets.methods.mixture.settings import MixtureSettings
from dspherelets.methods.mixture.sweeps import Screen, Sweeper, run_em, run_gibbs
from dspherelets.notices import warn
from dspherelets.sources import Selection, Source, open_source
from dspherelets.store.fits.groups import features_table
from dspherelets.store.fits.record import Counts
from dspherelets.store.points import output_row_bytes


class _Start(NamedTuple):
    counts: Counts
    features: Features
    fence: Fence
    mixture: MixtureParameters
    priors: Priors


def plan_mixture(
    data: Any,
    store: Location | None,
    settings: MixtureSettings,
    selection: Selection,
    running: RunOptions,
) -> Job:
    """Open the input, and check and size the job."""
    source = open_source(data, selection, storage_options=running.storage_options)
    Settings(settings.manifold_dim).check_shape(source.layout.n_rows, source.layout.n_features)
    passes = ["survey", "em"]
    if settings.method == "gibbs":
        if source.weighted:
            raise SettingError(
                "Weighted rows have no posterior for Gibbs sampling to draw from. "
                "Leave out the weights, or use the method em."
            )
        import_arviz()  # Better to fail now than after the chains have run.
        passes.append("gibbs")
    columns = {}
    if settings.points and store is not None:
        columns = posterior.point_columns(source.dtype, settings.n_components)
        passes.append("write")
    record = asdict(settings) | selection_record(source, selection)
    demand, draw_bytes = _demand(settings, source, output_row_bytes(source.layout, columns))
    return Job("mixture", source, store, record, demand, running, passes, columns, draw_bytes)


def outline(job: Job, settings: MixtureSettings) -> dict[str, Any]:
    """Return what a dry run reports, supposing that EM takes all its sweeps."""
    sweeps = {"em": settings.max_iter, "gibbs": settings.n_warmup + settings.n_draws}
    reads = 1 if job.plan.keep else sum(sweeps.get(name, 1) for name in job.passes)
    return job.outline() | {"reads": reads}


def run_mixture(job: Job, settings: MixtureSettings) -> Posterior:
    """Run, resume or load a planned fit."""
    with job.start() as work:
        if work:
            result = _fit(work, settings)
        if work and work.output:
            result.write_tables(work.output)
            if job.columns:
                write_rows(work.scan, work.output, Uncounted(result.predictor()), job.columns)
            work.finish({name: result.header[name] for name in ("rows", "model")})
    if job.folder:
        result = Posterior.read(job.folder)
    facts = result.header["model"]
    if settings.method == "gibbs":
        warn_of_disagreement(facts["diagnostics"])
    elif not facts["converged"]:
        warn(f"EM did not converge in {settings.max_iter} sweeps. Raise `max_iter` or `tol`.")
    return result


def _fit(work: StartedJob, settings: MixtureSettings) -> Posterior:
    scan, checkpoints = work.scan, work.scan.checkpoints
    begun = checkpoints.stage("start", lambda: _find_start(scan, settings))
    counts, features, fence, start, priors = begun
    sweep = Sweeper(scan, Screen(features, fence), counts.training)
    with checkpoints.clock("em"):
        mode = run_em(sweep, start, priors, settings)
    facts: dict[str, Any] = {"converged": mode.converged(settings.tol), "diagnostics": {}}
    if settings.method == "gibbs":
        with checkpoints.clock("gibbs"):
            draws = run_gibbs(sweep, mode, priors, settings)
        facts["diagnostics"] = diagnose(draws)
    else:
        draws = Draws.empty(start, 1, 1)
        draws.record((0, 0), mode.mixture, mode.sums)
    described = features_table(features, scan.source.layout.feature_names())
    names = np.asarray(described["feature"].values)[features.used]
    groups = {
        "posterior": posterior.posterior_table(draws, names),
        "constant_data": posterior.constants_table(start.bases, priors),
        "em": {"objective": Variable(("sweep",), mode.objectives)},
        "features": described,
    }
    found = {"rows": counts._asdict(), "model": facts, "seconds": checkpoints.seconds}
    return Posterior(work.header | found, groups)


def _find_start(scan: Scan, settings: MixtureSettings) -> _Start:
    """Survey the input, grow a tree on its sample, and merge the tree's pieces into a mixture."""
    d, seed, (size, depth) = settings.manifold_dim, settings.random_state, _tree_size(settings)
    surveyed = run_survey(
        scan,
        Holdout(seed, 0, 0),
        Quota(size, size),
        missing=settings.missing,
        standardize=settings.standardize,
        outliers=settings.outliers,
    )
    counts, screen = surveyed.counts, Screen(surveyed.features, surveyed.strays.fence)
    if screen.fence.active and (stray := scan.reduce(None, screen)):
        warn(surveyed.strays.warning(stray, counts.total))
        counts = counts._replace(training=counts.training - stray, stray=stray)
    sample = surveyed.rows(size)[1]
    Settings(d).check_shape(len(sample), sample.shape[1], "usable rows")
    if not np.ptp(sample, axis=0).any():
        raise InputError(
            f"All {len(sample):,} sampled rows are the same point, which has no density. "
            "Check the selected variables."
        )
    starter = Starter(np.array(sample, np.float64), d, settings.n_components, settings.n_kernels)
    steps = starter.most_steps * len(sample)
    progress = Progress("start", 0, steps)
    mixture, priors = starter.start(
        lambda rows: grow_tree(rows, "two-means", depth, 6 * (d + 2), seed, scan.spread),
        lambda: progress.advance(len(sample)),
    )
    Progress("start", steps, steps)  # It may end early.
    return _Start(
        counts, screen.features, screen.fence, mixture, priors._replace(**settings.priors)
    )


def _tree_size(settings: MixtureSettings) -> tuple[int, int]:
    """Return the rows of the starting tree's sample, and a depth with a few leaves per sphere."""
    spheres = max(settings.n_components, 10)
    return min(400 * spheres, 2**14), min(math.ceil(math.log2(6 * spheres)), 9)


def _demand(settings: MixtureSettings, source: Source, output_row: int) -> tuple[Demand, int]:
    """Return the memory that a fit needs, and the size of its draws."""
    p, frame, spheres = source.layout.n_features, settings.manifold_dim + 1, settings.n_components
    chains, draws = (settings.n_chains, settings.n_draws) if settings.method == "gibbs" else (1, 1)
    one = 8 * spheres * (p + 2 + settings.n_kernels * (frame + 2))
    size, depth = _tree_size(settings)
    size = min(size, source.layout.n_rows)
    starting = 8 * size * (6 * p + 6 * 2**depth + 3 * settings.n_kernels * frame)
    demand = Demand(
        row=40 + 24 * p,
        output_row=2 * output_row,
        sums=max(size * (8 * p + 16), 2 * chains * one),
        model=min(chains * draws, posterior.PREDICTIVE_DRAWS) * one + 8 * spheres * frame * p,
        driver=max(starting, 3 * chains * draws * one),
        remedy="lower --n-components" + (" or --n-draws" if draws > 1 else ""),
    )
    return demand, chains * draws * one
