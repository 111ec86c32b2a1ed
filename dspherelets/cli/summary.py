"""A fit's table and findings, as the commands print them."""

import math
from collections.abc import Mapping
from typing import Any

from dspherelets import defaults
from dspherelets.arrays import values_of
from dspherelets.cli.printing import print_json, print_table, print_text, public_header
from dspherelets.io.results.tables import Table
from dspherelets.pipeline.model import findings


def print_fit(header: dict[str, Any], errors: Table, *, as_json: bool) -> None:
    """Print the error at each level, spheres beside planes, then the verdict and the warnings."""
    if as_json:
        print_json(public_header(header) | {"errors": dict(sorted(values_of(errors).items()))})
        return
    facts, rows, columns = header["model"], header["rows"], _columns(header, errors)
    held_out = rows["held_out"]
    which = f"{held_out:,} held-out" if held_out else f"{rows['training']:,} training"
    units = ", standardized" if header["settings"]["standardize"] else ""
    title = f"Mean squared error on {which} rows (d = {facts['manifold_dim']}{units})"
    print_table(title, list(columns), zip(*columns.values(), strict=True))
    verdict = f"Verdict: {facts['verdict']}. " if "verdict" in facts else ""
    warnings = [f"Warning: {text}" for text in header.get("warnings", ())]
    print_text(verdict + findings.advice(header), *findings.remarks(header, errors), *warnings)


def _columns(header: dict[str, Any], errors: Table) -> Mapping[str, list[str]]:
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
        "diameter": [f"{size:#.3g}" for size in table["diameter"]],
        **{kind: [f"{value:.3e}" for value in values] for kind, values in mse.items()},
        "± s.e.": ratios(standard_error, best, ".1%"),
        f"{defaults.KIND}/{defaults.PLANE_KIND}": ratios(best, plane, ".2f"),
        "": marks,
    }
