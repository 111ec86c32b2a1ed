"""Take stray rows out of what the survey has found, and tell the user of them."""

from typing import NamedTuple

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.rows.columns import Columns, Extremes
from dspherelets.geometry.rows.sampling import Tally

_ADVICE = "If that value marks a gap, give it as `missing_value`."


class Strays(NamedTuple):
    """The fence that stray rows are outside of, and what the survey has seen of them."""

    fence: Fence
    example: str = ""  # names the value that is furthest beyond the fence, and its feature
    share: float = 0.0  # of the training sample

    def warning(self, count: int, total: int) -> str:
        """Return what to tell the user, once the stray rows are counted."""
        return (
            f"{count:,} of {total:,} rows {'is' if count == 1 else 'are'} far from the rest and "
            f"left out of the fit: {self.example}. {_ADVICE} "
            'If such rows are real, pass `outliers="keep"`.'
        )

    def refusal(self) -> InputError:
        """Return the error for a user who wants no stray rows."""
        return InputError(
            f"Some rows are far from the rest: {self.example}. {_ADVICE} "
            'Pass `outliers="exclude"` to leave them out, or `outliers="keep"` to fit them.'
        )


def without_strays(
    tally: Tally, fence: Fence, standardize: bool, names: list[str]
) -> tuple[Tally, Strays]:
    """Return the tally with clean samples, from which what strays have spoilt is estimated."""
    drawn = tally.sample, tally.held_sample
    train, held = (rows.take(np.flatnonzero(~fence.outside(rows.values))) for rows in drawn)
    if not len(train.keys):
        raise InputError(
            "Every sampled row has a value that is far from the rest of its feature. If such "
            'values mark gaps, give them as `missing_value` and pass `missing="fill"`. If they '
            'are real, pass `outliers="keep"`.'
        )
    counts, columns = (tally.training, tally.held_out), tally.columns
    # Other features keep their exact sums, which a sample could not replace for a rare flag.
    spoilt = fence.crossed | (sum(counts) == sum(len(rows.keys) for rows in drawn))
    if standardize:
        sampled = Columns.empty(len(spoilt))
        for rows, count, before in zip((train, held), counts, drawn, strict=True):
            step = 1 + 2**20 // len(spoilt)
            for at in range(0, len(rows.keys), step):
                weights = rows.weights[at : at + step] * (count / len(before.keys))
                sampled = sampled.merge(Columns.of(rows.values[at : at + step], weights))
        columns = Columns(*np.where(spoilt, sampled, columns))
    usual = Extremes.of(train.values).merge(Extremes.of(held.values))
    share = 1 - len(train.keys) / len(tally.sample.keys)
    strays = Strays(fence, _example(fence, tally.extremes, usual, names), share)
    extremes = Extremes(*np.where(spoilt, usual, tally.extremes))
    return Tally(*counts, extremes, columns, train, held), strays


def _example(fence: Fence, extremes: Extremes, usual: Extremes, names: list[str]) -> str:
    with np.errstate(over="ignore", invalid="ignore"):
        beyond = np.array([fence.low - extremes.low, extremes.high - fence.high])
    side, feature = divmod(int(np.nanargmax(beyond)), len(names))
    more = int(fence.crossed.sum()) - 1
    others = f" ({more:,} more feature{' has' if more == 1 else 's have'} far values)"
    return (
        f"feature {names[feature]!r} has the value {extremes[side][feature]:.7g}, where other rows "
        f"have about {usual.low[feature]:.6g} to {usual.high[feature]:.6g}{others if more else ''}"
    )
