"""The fit of a whole input: a survey, a tree from its sample, and the passes of sums.

Several trials share each pass. They may differ in dimension and split only, and a plain fit is one.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from dspherelets.engine.scan import Scan
from dspherelets.fitting.partition import Overview, Partition, survey_and_grow
from dspherelets.fitting.passes import Grouper
from dspherelets.fitting.sizing import Trial
from dspherelets.fitting.stages import FittedTree, Passes, Start, fit_trees, sums_passes


class Trunk(NamedTuple):
    """One trial's fit, as arrays."""

    overview: Overview
    partition: Partition
    fitted: FittedTree


def passes_for(trial: Trial) -> list[str]:
    """Return the names of a fit's passes."""
    settings = trial.settings
    return ["survey", *sums_passes(settings.families, trial.n_features, settings.least_dim)]


def fit_trunks(scan: Scan, trials: Sequence[Trial]) -> list[Trunk]:
    """Run the passes, or what an earlier run left of them."""
    overview, partitions = scan.checkpoints.stage("tree", partial(survey_and_grow, scan, trials))
    passes = Passes.over(scan, Grouper(overview.screening, [one.tree for one in partitions]))
    starts = [Start(one.tree, one.anchors, one.manifold_dim) for one in partitions]
    fitted = fit_trees(passes, starts, trials[0].settings.families)
    overview = overview.counted(*fitted[0].cells.rows[0])
    return [Trunk(overview, *each) for each in zip(partitions, fitted, strict=True)]
