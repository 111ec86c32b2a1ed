"""The passes over an update's new rows, merged with the stored sums and samples."""

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Ints
from dspherelets.engine.scan import Scan
from dspherelets.fitting.partition import Overview, Partition
from dspherelets.fitting.passes import Grouper, Screening
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.sizing import Sizes
from dspherelets.fitting.stages import EarlierRows, Passes, Start, cells_of, fit_trees
from dspherelets.fitting.stray_rows import Strays
from dspherelets.fitting.survey import held_sample_size, shown_sample_size
from dspherelets.fitting.trunk import Trunk
from dspherelets.fitting.update.bounds import with_earlier_bounds
from dspherelets.fitting.update.first_pass import FirstPass, NewRows
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.rows.sampling import Quota, Sample
from dspherelets.model.holdouts import next_holdout
from dspherelets.model.recognising import hashes_of
from dspherelets.model.region import Region
from dspherelets.model.row_output import Query
from dspherelets.store.fits.parts import Fit, KeptRows
from dspherelets.store.fits.record import Counts

#: The position, in the model's samples, of a row from an input before the last.
_EARLIER = -1


def first_pass_for(old: Region, scan: Scan, settings: Settings) -> FirstPass:
    """Return the first pass, which treats new rows as the model treated its own."""
    fit, layout, p = old.fit, scan.source.layout, len(old.fit.features.scale)
    assert fit.fence is not None and fit.moments is not None
    fence = Fence.open(layout.n_features) if settings.outliers == "keep" else fit.fence
    holdout = next_holdout(fit.record, layout)
    sizes = min(layout.n_rows, shown_sample_size(p)), held_sample_size(layout.n_rows, p)
    return FirstPass(
        Screening(fit.features, holdout, True, fence, old.filler),
        Query(old, kind=defaults.KIND).projector(),
        fit.moments.anchors(fit.trunk.tree),
        sizes,
        hashes_of(fit.sample.observed),
    )


def merged(old: Fit, scan: Scan, settings: Settings, first: FirstPass, new: NewRows) -> Trunk:
    """Run the other passes, and return the fit of the old and the new rows together."""
    assert old.moments is not None and old.sums is not None
    tree, found, families = old.trunk.tree, old.record.findings, settings.families
    earlier = EarlierRows(
        old.moments,
        cells_of(tree, old.moments, found.manifold_dim, families, scan.spread),
        [old.sums[family.kinds[-1]] for family in families],
        exact=first.screening.filler is None and not old.moments.factor.size,
    )
    passes = Passes.over(scan, Grouper(first.screening, [tree]))
    start = Start(tree, first.anchors, found.manifold_dim, earlier)
    [fitted] = fit_trees(passes, [start], families, new.moments)
    if fitted.tested_moments:  # The earlier rows that it started from include their blocks.
        trained = LeafMoments.of(first.anchors, new.moments[0], scan.spread)
        fitted = fitted._replace(tested_moments=(old.tested_moments or old.moments).merge(trained))
    fitted = with_earlier_bounds(fitted, old.trunk)
    sizes = Sizes(
        found.max_depth, found.max_depth, found.min_samples_leaf, Quota(0, 0), found.sample_rows
    )
    partition = Partition(found.manifold_dim, sizes, tree, first.anchors, found.dimension_range)
    overview = _overview(old, first.screening, new, scan.source.layout.n_rows)
    return Trunk(overview, partition, fitted)


def _overview(old: Fit, screening: Screening, rows: NewRows, total: int) -> Overview:
    """Return the counts of all rows so far, and uniform samples of them."""
    assert old.held_out is not None
    before, new, p = old.record.counts, rows.counted(total), len(old.features.scale)
    counts = Counts(*map(sum, zip(before, new, strict=True)))
    rng = np.random.default_rng(screening.holdout.seed)

    most = shown_sample_size(p)
    shown = pooled_rows(old.sample, before.training, rows.shown, new.training, most, rng)
    most = held_sample_size(counts.total, p)
    held_out = pooled_rows(old.held_out, before.held_out, rows.held_out, new.held_out, most, rng)
    earlier = old.dropped or KeptRows._make(field[:0] for field in shown)
    gappy = [own.total - own.complete - own.blank for own in (before, new)]
    gappy[0] *= old.dropped is not None
    dropped = pooled_rows(earlier, gappy[0], rows.dropped, gappy[1], shown_sample_size(p), rng)
    kept = shown, held_out, dropped
    return Overview(counts, screening, *kept, Strays(screening.fence), old.fillers)


def pooled_rows(
    kept: KeptRows, rows: int, sample: Sample, new_rows: int, most: int, rng: np.random.Generator
) -> KeptRows:
    """Return a uniform sample of the old `rows` and the new ones, from a sample of each."""
    m, sample = len(kept.position), sample.first(most)
    chosen = _uniform([(m, rows), (len(sample.keys), new_rows)], most, rng)
    both = zip(kept._replace(position=np.full(m, _EARLIER)), sample[1:], strict=True)
    return KeptRows._make(np.concatenate(field)[chosen] for field in both)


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
