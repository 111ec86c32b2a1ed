"""From the keywords of the holdout to the rule that says which rows are held out."""

import math
from collections.abc import Mapping
from typing import Any

from dspherelets import checks
from dspherelets.exceptions import SettingError
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.sources import Layout


def holdout_rule(settings: Mapping[str, Any], layout: Layout, update: int = 0) -> Holdout:
    """Return the rule for a fit's settings, which may name a `fold` (k of K) to hold out.

    Each update has a seed of its own, or else small inputs would all hold out the same places.
    """
    fold, folds = settings.get("fold") or (0, 0)
    low, high = (fold / folds, (fold + 1) / folds) if folds else (0.0, settings["holdout"])
    rule = Holdout(settings["random_state"] ^ update, low, high)
    span = settings["holdout_span"]
    if settings["holdout_dim"] is None:
        return rule
    if update and layout.sizes.get(settings["holdout_dim"], 0) <= span:
        return rule._replace(high=low, stride=1)  # One group is too few to spare.
    name = checks.choice("holdout_dim", settings["holdout_dim"], layout.sample_dims)
    stride = math.prod(layout.sample_shape[layout.sample_dims.index(name) + 1 :])
    groups = -(-layout.sizes[name] // span)
    if groups < max(folds, 2):
        raise SettingError(
            f"{name} makes {groups} groups of {span} steps, and at least {max(folds, 2)} are "
            "needed. Lower `holdout_span`, or choose another `holdout_dim`."
        )
    return rule.by_groups(stride, layout.sizes[name], span)
