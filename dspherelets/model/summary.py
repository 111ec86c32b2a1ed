"""A fit's table of errors as people read it, on the command line and in the report."""

import math
from typing import Any

from dspherelets import defaults
from dspherelets.arrays import values_of
from dspherelets.model import findings
from dspherelets.store.header import Header
from dspherelets.store.tables import Table


def title(header: Header) -> str:
    """Return what the table's errors were measured on."""
    rows, d = header["rows"], header["model"]["manifold_dim"]
    which = (
        f"{rows['held_out']:,} held-out" if rows["held_out"] else f"{rows['training']:,} training"
    )
    units = ", standardized" if header["settings"]["standardize"] else ""
    return f"Mean squared error on {which} rows (d = {d}{units})"


def level_table(header: Header, errors: Table) -> dict[str, list[str]]:
    """Return each heading's column of texts, with a line for each level."""
    table, facts, which = values_of(errors), header["model"], findings.measured_on(header)
    mse = dict(zip(table["kind"], table[f"{which}_mse"].T, strict=True))
    standard_error = table["test_mse_se"][:, list(mse).index(defaults.KIND)]
    if findings.has_baseline(header, errors):
        mse[f"{facts['manifold_dim'] + 1}-plane"] = table[f"frame_{which}_mse"]

    def ratios(top: Any, bottom: Any, form: str) -> list[str]:
        each = zip(top, bottom, strict=True)
        return [format(a / b, form) if b > 0 and math.isfinite(a) else "" for a, b in each]

    marks = ["fits noise" if finer else "" for finer in table["fits_noise"]]
    marks[facts["recommended_level"]] = "recommended"
    best, plane = mse[defaults.KIND], mse[defaults.PLANE_KIND]
    return {
        "level": [str(level) for level in table["level"]],
        "pieces": [f"{count:,}" for count in table["pieces"]],
        "diameter": [f"{size:#.3g}".rstrip(".") for size in table["diameter"]],
        **{kind: [f"{value:.3e}" for value in values] for kind, values in mse.items()},
        "± s.e.": ratios(standard_error, best, ".1%"),
        f"{defaults.KIND}/{defaults.PLANE_KIND}": ratios(best, plane, ".2f"),
        "": marks,
    }
