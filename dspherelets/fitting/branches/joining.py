"""A whole tree's errors, verdict and cuts, from its trunk and the summaries of its branches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Floats, Ints
from dspherelets.fitting.branches.summary import Outcome
from dspherelets.fitting.node_values import deciding_kind, judge_kinds, sums_by_node
from dspherelets.fitting.tabulating import errors_of
from dspherelets.fitting.trunk import Trunk
from dspherelets.geometry.branches.totals import Totals
from dspherelets.geometry.choices.scale import Recommendation, first_within_slack
from dspherelets.geometry.pieces.levels import sum_by_level
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.tree.cuts import covering
from dspherelets.geometry.tree.walks import over_subtrees
from dspherelets.store.fits.parts import Branches, Curve, Fit, Forks, LevelErrors, Pages


def joined(
    fit: Fit,
    trunk: Trunk,
    roots: Ints,
    outcomes: Sequence[Outcome],
    totals: Totals,
    pages: Pages,
    max_depth: int,
) -> Fit:
    """Return the fit of a trunk as that of the whole tree."""
    nodes, found = fit.trunk, fit.record.findings
    forks = Forks._make(map(np.concatenate, zip(*(one.forks for one in outcomes), strict=True)))
    ends = nodes.tree.children()[1] == 0
    ends[forks.node] = False
    levels = sums_by_node(trunk.fitted).by_level(nodes.tree.level, np.ones_like(ends), ends)
    levels = levels.merge(totals.levels)
    depth = max(fit.errors.depth, *(one.depth for one in outcomes))
    errors = errors_of(levels, fit.record, nodes.kinds, depth)

    judged = judge_kinds(nodes, found.max_depth, found.min_samples_leaf)
    chosen, ungrown = {}, np.ones_like(ends)
    for one in outcomes:
        ungrown[one.trunk_node] = not one.size
    for kind in nodes.kinds:
        own, place = judged[deciding_kind(kind)], nodes.kinds.index(deciding_kind(kind))
        risk = sum_by_level(own.cost * nodes.stats.weight, nodes.tree.level, ungrown, ends)
        chosen[kind] = _recommended_level(own, risk + totals.risk[:, place], errors, place)
    level = chosen[defaults.KIND]
    verdict, noise = _verdict(nodes.stats.weight[roots], outcomes, judged[defaults.KIND])
    found = found._replace(
        max_depth=min(max_depth, depth) if verdict == "too-shallow" else max_depth,
        verdict=verdict,
        noise=noise,
        recommended_level=level,
        recommended_levels=chosen,
        cut={"level": level} if "level" in found.cut else found.cut,
    )
    record, sizes = fit.record.with_findings(found), np.array([one.size for one in outcomes])
    return replace(
        fit,
        record=record,
        trunk=_with_cuts(nodes, outcomes, list(judged.values())),
        errors=errors_of(levels, record, nodes.kinds, depth),
        curve=_curve(fit, *totals.hull.cuts(len(roots))),
        branches=Branches(roots, sizes, forks, totals, pages),
    )


def _recommended_level(found: Recommendation, risk: Floats, errors: LevelErrors, place: int) -> int:
    """Go on from the trunk's own choice, for as long as the branches lower the risk."""
    risk, mse = risk[found.level : errors.depth + 1], errors.test_mse[found.level :, place]
    doubt = np.nan_to_num(errors.test_mse_se[found.level :, place])
    overfitted = mse - doubt > np.fmin.accumulate(mse)
    return found.level + first_within_slack(np.where(overfitted, np.inf, risk))


def _verdict(
    weight: Floats, outcomes: Sequence[Outcome], of_trunk: Recommendation
) -> tuple[str, float | None]:
    """Return the verdict on most of the rows, and their median noise if they have a floor."""
    # Where nothing grew, the trunk has seen more of the floor than one branch has.
    each = [one if one.size else of_trunk for one in outcomes]
    shares: Counter[str] = Counter()
    for one, share in zip(each, weight.tolist(), strict=True):
        shares[one.verdict] += share
    # A part that is fitted exactly says nothing of the error that is left.
    if len(shares) > 1:
        shares.pop("exact", None)
    [(verdict, _)] = shares.most_common(1)
    alike = [k for k, one in enumerate(each) if one.verdict == verdict]
    noise = np.array([each[k].noise for k in alike])
    if not np.isfinite(noise).all():
        return verdict, None
    return verdict, float(np.quantile(noise, 0.5, weights=weight[alike], method="inverted_cdf"))


def _with_cuts(trunk: Nodes, outcomes: Sequence[Outcome], judged: list[Recommendation]) -> Nodes:
    """Return the trunk with what its branches know of its splits."""
    tree = trunk.tree
    helps = np.column_stack([covering(tree.parent, tree.level, one.cut) < 0 for one in judged])
    rank, grown = np.zeros(helps.shape, np.int16), np.zeros_like(helps)
    for one in outcomes:
        rank[one.trunk_node] = one.split_rank
        if one.size:
            helps[one.trunk_node] = grown[one.trunk_node] = one.split_helps
    helps |= over_subtrees(tree.parent, grown, np.logical_or)
    return trunk._replace(stats=trunk.stats._replace(split_rank=rank, split_helps=helps))


def _curve(of_trunk: Fit, pieces: Ints, loss: Floats) -> Curve:
    """Return, of the trunk's hull and the ranked cuts, those that no smaller cut matches."""
    own, weight = of_trunk.curve, of_trunk.trunk.stats.weight[0]
    sizes = np.union1d(own.pieces, pieces)
    mse = np.full((len(sizes), loss.shape[1]), np.nan)
    mse[np.searchsorted(sizes, own.pieces)] = own.train_mse
    for kind, column in enumerate(mse.T):
        np.fmin.at(column, np.searchsorted(sizes, pieces[:, kind]), loss[:, kind] / weight)
        column[1:][column[1:] >= np.fmin.accumulate(column)[:-1]] = np.nan
    shown = np.isfinite(mse).any(axis=1)
    return Curve(sizes[shown], mse[shown])
