"""What an update makes of its rows: whether it may add them, and whether to fit again."""

from typing import Any

from dspherelets import defaults
from dspherelets.arrays import values_of
from dspherelets.exceptions import InputError
from dspherelets.io.inputs import Source
from dspherelets.notices import warn
from dspherelets.pipeline.fit.settings import Settings
from dspherelets.pipeline.model.cut import Cut
from dspherelets.pipeline.model.recognising import marks_of
from dspherelets.pipeline.model.result import FitResult
from dspherelets.pipeline.update.arrival import Arrival

_MUCH_WORSE = 1.5
_MANY_STRAYS = 0.01
_MANY_COPIES, _FEWEST_COPIES = 0.1, 4
_ROUNDED_WEIGHT = 1e-6


def refuse_if_added(old: FitResult, source: Source) -> None:
    """Refuse an input that is one of the model's, or begins with one."""
    for number, marks in marks_of(old).items():
        if marks.are_in(source, old.features):
            raise InputError(
                f"The model has these rows already: they were added as {old.inputs[number]['name']}"
                ", and would count twice. If the input has grown since, choose only its new rows "
                "with `select`, or name only its new files."
            )


def check_rows(old: FitResult, arrival: Arrival, total: int, settings: Settings) -> None:
    """Refuse new rows that cannot be added, and warn of those that are left out."""
    counts, (least, most) = arrival.counted(total), arrival.weights
    if least < -_ROUNDED_WEIGHT * most:
        raise InputError(f"A row has the weight {least:g}, but weights must be 0 or more.")
    if gaps := counts.blank if settings.missing == "fill" else total - counts.complete:
        said = f"{gaps:,} of {total:,} new rows have missing or infinite values"
        if settings.missing == "error":
            raise InputError(f'{said}, and the model was fitted with `missing="error"`.')
        warn(f"{said} and are left out.")
    if counts.stray:
        said = f"{counts.stray:,} of {total:,} new rows are far from all that the model has seen"
        if settings.outliers == "error":
            raise InputError(f'{said}, and it was fitted with `outliers="error"`.')
        warn(f"{said}, and are left out. If a value marks gaps, give it as `missing_value`.")
    if not counts.training + counts.held_out:
        raise InputError(f"None of the {total:,} new rows can be used, so there is nothing to add.")


def warn_of_copies(old: FitResult, arrival: Arrival, total: int) -> None:
    """Warn if many new rows are old ones, in whatever order. The model's sample shows that."""
    rows, found = old.header["rows"], int(arrival.met.sum())
    share = found / len(arrival.met) * (rows["training"] + rows["held_out"]) / total
    if found >= _FEWEST_COPIES and share >= _MANY_COPIES:
        warn(
            f"About {min(share, 1):.0%} of the new rows are exact copies of rows that were "
            "already added, and now count twice. Unless such rows recur by nature, update the "
            "old model with the new rows alone."
        )


def record(old: FitResult, new: FitResult, arrival: Arrival, total: int) -> dict[str, Any]:
    """Return an update's entry in the root attribute `updates`."""
    counts, (weight, loss) = arrival.counted(total), arrival.error
    before, now = _fresh_error(old), float(loss / weight)
    # Errors at the level of rounding differ by chance.
    floor = 1e-12 * float(old.groups["nodes"]["diameter"].values[0]) ** 2
    ratio = (now + floor) / (before + floor) if before + floor else 1.0
    fitted = (old.header.get("updates") or [{"rows_before": _used(old)}])[0]["rows_before"]
    if ratio > _MUCH_WORSE:
        advice = "They differ from the old rows, which the tree was grown on, so fit again."
    elif counts.stray > _MANY_STRAYS * total:
        advice = "Many were left out as strays. If they are real, fit again."
    elif _used(new) >= 2 * fitted and _could_be_deeper(new):
        advice = "The rows have doubled since the tree was grown, so fit again for a deeper one."
    else:
        advice = "There is no need to fit again."
    return {
        "rows": counts._asdict(),
        "rows_before": _used(old),
        "old_mse": before,
        "new_mse": now,
        "ratio": ratio,
        "refit": not advice.startswith("There"),
        "advice": f"Before they were added, the {counts.training + counts.held_out:,} new rows had "
        f"{ratio:.3g} times the error of the old ones. {advice}",
    }


def _could_be_deeper(result: FitResult) -> bool:
    verdict, asked = result.header["model"]["verdict"], result.header["settings"]["max_depth"]
    return verdict == "too-few-rows" or (verdict == "too-shallow" and asked is None)


def _used(result: FitResult) -> int:
    return result.header["rows"]["training"] + result.header["rows"]["held_out"]


def _fresh_error(old: FitResult) -> float:
    """Return the error of the default cut on rows that it was not fitted to, if it has any."""
    nodes, cut = values_of(old.groups["nodes"]), old.nodes(Cut(), defaults.KIND)
    name, weight = "test_mse", nodes["test_weight"][cut]
    if not weight.sum():
        name, weight = "train_mse", nodes["weight"][cut]
    mse = old.by_node(name, defaults.KIND)[cut]
    return float(mse[weight > 0] @ weight[weight > 0] / weight.sum())
