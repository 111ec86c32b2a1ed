"""A fit's table and findings, as the commands print them."""

import math
from collections.abc import Mapping
from typing import Any

import click

from dspherelets import defaults
from dspherelets.arrays import values_of
from dspherelets.cli.printing import print_json, print_table, public_header
from dspherelets.io.results.tables import Table


def print_fit(header: Mapping[str, Any], errors: Table, *, as_json: bool) -> None:
    """Print the error at each level, spheres beside planes, and the level to use."""
    table, facts, rows = values_of(errors), header["model"], header["rows"]
    if as_json:
        print_json(public_header(header) | {"errors": dict(sorted(table.items()))})
        return
    held_out = rows["held_out"] > 0
    mse = table["test_mse" if held_out else "train_mse"]
    lines = []
    kinds = list(table["kind"])
    chosen = kinds.index(defaults.KIND)
    for level, (plane, best) in enumerate(mse[:, [kinds.index(defaults.PLANE_KIND), chosen]]):
        error = table["test_mse_se"][level, chosen] / best if best > 0 else math.nan
        mark = "fits noise" if table["fits_noise"][level] else ""
        lines.append(
            [
                str(level),
                f"{table['pieces'][level]:,}",
                f"{table['diameter'][level]:#.3g}",
                *(f"{value:.3e}" for value in mse[level]),
                f"{error:.1%}" if math.isfinite(error) else "",
                f"{best / plane:.2f}" if plane > 0 else "",
                "recommended" if level == facts["recommended_level"] else mark,
            ]
        )
    which = f"{rows['held_out']:,} held-out" if held_out else f"{rows['training']:,} training"
    units = ", standardized" if header["settings"]["standardize"] else ""
    print_table(
        f"Mean squared error on {which} rows (d = {facts['manifold_dim']}{units})",
        [
            "level",
            "pieces",
            "diameter",
            *kinds,
            "± s.e.",
            f"{defaults.KIND}/{defaults.PLANE_KIND}",
            "",
        ],
        lines,
    )
    click.echo(f"\n{_advice(facts)}")


def _advice(facts: Mapping[str, Any]) -> str:
    level = facts["recommended_level"]
    if facts["noise"] is None:
        is_cut_short = level == facts["max_depth"]
        remedy = "A larger --max-depth" if is_cut_short else "A smaller --min-samples-leaf"
        advice = (
            f"The tree is too shallow to reach the noise, so its last level, {level}, is "
            f"recommended. {remedy}, or more rows, may lower the error."
        )
    else:
        advice = f"Level {level} is recommended. The noise is about {facts['noise']:.2g} a feature."
    [(name, value)] = facts["cut"].items()
    return advice if name == "level" else f"{advice} The default cut is --{name} {value}."
