"""An update from start to end: three passes over the new rows, merged with the stored sums."""

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Ints, values_of
from dspherelets.engine.scan import Scan
from dspherelets.fitting.partition import Overview, Partition, shown_sample_size
from dspherelets.fitting.passes import ErrorSumming, FamilySumming, Grouper, Screening
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.sizing import Sizes
from dspherelets.fitting.stages import Fitted, pass_runner, settle
from dspherelets.fitting.stray_rows import Strays
from dspherelets.fitting.survey import Counts, held_sample_size
from dspherelets.fitting.update.arrival import Arrival, Arriving
from dspherelets.geometry.cells.frames import solve_cells
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.pieces.family import Solved
from dspherelets.geometry.rows.repeats import row_hashes
from dspherelets.geometry.rows.sampling import Quota, Sample
from dspherelets.model import groups
from dspherelets.model.holdouts import holdout_rule
from dspherelets.model.result import FitResult
from dspherelets.model.row_output import Query

PASSES = ("moments", "curvature", "errors")
#: The position, in the model's samples, of a row from an input before the last.
_EARLIER = -1


def arriving_for(old: FitResult, scan: Scan, settings: Settings) -> Arriving:
    """Return the first pass, which treats new rows as the model treated its own."""
    layout, p = scan.source.layout, len(old.features.scale)
    kept = settings.outliers == "keep"
    fence = Fence.open(layout.n_features) if kept else groups.fence_from(old.groups["features"])
    holdout = holdout_rule(vars(settings), layout, len(old.inputs))
    sizes = min(layout.n_rows, shown_sample_size(p)), held_sample_size(layout.n_rows, p)
    return Arriving(
        Screening(old.features, holdout, True, fence, old.filler),
        Query(old, kind=defaults.KIND).projector(),
        old.moments("an update").anchors(old.tree),
        sizes,
        row_hashes(old.groups["sample"]["observed"].values.astype(float)),
    )


def merged(
    old: FitResult, scan: Scan, settings: Settings, arriving: Arriving, arrival: Arrival
) -> Fitted:
    """Run the other two passes, and return the fit of the old and the new rows together."""
    tree, d, spread, families = old.tree, old.manifold_dim, scan.spread, settings.families
    further = max(family.further_axes(d, len(old.features.scale)) for family in families)
    earlier = old.moments("an update")
    moments = earlier.merge(LeafMoments.of(arriving.anchors, arrival.moments, spread))
    before, cells = (solve_cells(tree, own, d, spread, further) for own in (earlier, moments))
    run = pass_runner(scan, Grouper(arriving.screening, [tree]))
    stored = [groups.sums_from(old.groups["sums"], family) for family in families]

    [added] = run("curvature", [[FamilySumming(family, cells) for family in families]])
    turned = [f.turn(sums, before, cells) for f, (sums, _) in zip(families, stored, strict=True)]
    summed = list(map(np.add, turned, added))
    candidates = [f.solve(sums, cells, spread) for f, sums in zip(families, summed, strict=True)]

    batches = arriving.screening.holdout.batches
    each = zip(families, candidates, strict=True)
    [measured] = run("errors", [[ErrorSumming(f, cells, own, batches) for f, own in each]])
    exact, errors = arriving.screening.filler is None and not moments.factor.size, []
    for k, (family, (sums, known)) in enumerate(zip(families, stored, strict=True)):
        was = Solved(before, sums, family.solve(sums, before, spread))
        now = Solved(cells, turned[k], candidates[k])
        errors.append(family.pool(known, measured[k], was, now, exact))
    pieces = settle(families, cells, list(zip(summed, candidates, strict=True)), errors)

    facts = old.header["model"]
    sizes = Sizes(
        facts["max_depth"], facts["min_samples_leaf"], Quota(0, 0), facts["sample_rows"], 0
    )
    partition = Partition(d, sizes, tree, arriving.anchors, facts["dimension_range"])
    overview = _overview(old, arriving.screening, arrival, scan.source.layout.n_rows)
    return Fitted(overview, partition, moments, cells, *pieces)


def _overview(old: FitResult, screening: Screening, arrival: Arrival, total: int) -> Overview:
    """Return the counts of all rows so far, and uniform samples of them."""
    before, new, p = Counts(**old.header["rows"]), arrival.counted(total), len(old.features.scale)
    counts = Counts(*map(sum, zip(before, new, strict=True)))
    rng = np.random.default_rng(screening.holdout.seed)

    def pooled(group: str, rows: int, sample: Sample, new_rows: int, most: int) -> Sample:
        table = values_of(old.groups[group])
        m, sample = len(table["position"]), sample.first(most)
        known = (
            np.zeros(m),
            np.full(m, _EARLIER),
            table["observed"],
            table.get("weight", np.ones(m)),
        )
        both = Sample(*map(np.concatenate, zip(known, sample, strict=True)))
        return both.take(_uniform([(m, rows), (len(sample.keys), new_rows)], most, rng))

    shown = pooled("sample", before.training, arrival.shown, new.training, shown_sample_size(p))
    most = held_sample_size(counts.total, p)
    held = pooled("held_out", before.held_out, arrival.held_out, new.held_out, most)
    rows = shown.positions, shown.values, held.values, held.positions, held.weights
    return Overview(counts, screening, *rows, Strays(screening.fence), old.fillers)


def _uniform(samples: list[tuple[int, int]], most: int, rng: np.random.Generator) -> Ints:
    """Return the places, in two samples end to end, of one uniform sample of both their inputs.

    Each sample is given as its size and its input's.
    """
    (old, old_rows), (_, new_rows) = samples
    rate = min([most / max(old_rows + new_rows, 1), *(m / n for m, n in samples if n)])
    size = min(round(rate * (old_rows + new_rows)), most)
    # Rounding at random keeps many small inputs from all being rounded away.
    fresh = min(int(rate * new_rows + rng.random()), size)
    first, second = rng.permutation(old)[: size - fresh], rng.permutation(samples[1][0])[:fresh]
    return np.concatenate([np.sort(first), old + np.sort(second)])
