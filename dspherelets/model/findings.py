"""What a fit's tables mean: the scale that they recommend, and the same in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import values_of
from dspherelets.geometry.choices.residuals import NodeErrors
from dspherelets.geometry.choices.scale import Recommendation, recommend
from dspherelets.geometry.choices.verdict import explain
from dspherelets.geometry.pieces.registry import families_for
from dspherelets.store.header import Header
from dspherelets.store.tables import Table

_CLEARLY_LESS = 0.99


def judge(table: Table, facts: Mapping[str, Any], kind: str) -> Recommendation:
    """Return what the group `nodes` recommends for one kind of piece."""
    nodes = values_of(table)
    place, d = nodes["kind"].tolist().index(kind), facts["manifold_dim"]
    errors = NodeErrors(
        parent=nodes["parent_node"],
        level=nodes["level"],
        rows=nodes["rows"] - nodes["test_rows"],
        weight=nodes["weight"],
        test_weight=nodes["test_weight"],
        train_mse=nodes["train_mse"][:, place],
        test_mse=nodes["test_mse"][:, place],
        variance=nodes["diameter"] ** 2 / 4,
        spectrum=nodes["spectrum"],
        curvature=np.nan_to_num(nodes["curvature"][:, place]),
        manifold_dim=d,
        n_features=nodes["origin"].shape[1],
        max_depth=facts["max_depth"],
        min_samples_leaf=facts["min_samples_leaf"],
    )
    return recommend(errors, families_for([kind])[-1].coefficients(d))


def measured_on(header: Header) -> str:
    """Return the errors to show: "test", or "train" if no row was held out."""
    return "test" if header["rows"]["held_out"] else "train"


def has_baseline(header: Header, errors: Table) -> bool:
    """Say whether the (d + 1)-plane's error was measured, and that plane is not all of space."""
    return "frame_test_mse" in errors and _normals(header) > 1


def advice(header: Header) -> str:
    """Return what the verdict means and what to do next, with keywords in backticks."""
    facts = header["model"]
    level = facts["recommended_level"]
    if "verdict" not in facts:
        return (
            f"Level {level} is recommended, by the rule of dspherelets "
            f"{header['versions']['dspherelets']}, which stops too early on real data. "
            'Fit again, or cut with `pieces="auto"`.'
        )
    return explain(
        facts["verdict"],
        level=level,
        noise=facts["noise"],
        max_depth=facts["max_depth"],
        manifold_dim=facts["manifold_dim"],
        n_features=facts["n_features"],
        large_leaves=facts["min_samples_leaf"] > 4 * (facts["manifold_dim"] + 2),
    )


def remarks(header: Header, errors: Table) -> list[str]:
    """Return what else a reader of the error table should know, a sentence or two each."""
    facts, said = header["model"], []
    low, high = facts.get("dimension_range") or (0, 0)
    if low < high:
        said.append(f"The dimension lies between {low} and {high}, depending on the scale.")
    said += _baseline(header, errors)
    said += [
        f"Pieces of kind {kind} have a level of their own, {level}."
        for kind, level in facts.get("recommended_levels", {}).items()
        if level != facts["recommended_level"]
    ]
    [(name, value)] = facts["cut"].items()
    if name != "level":
        said.append(f"The default cut is `{name}={value}`.")
    if updates := header.get("updates"):
        said.append(updates[-1]["advice"])
        said.append(
            f"The errors pool {len(updates) + 1} inputs. Each was measured against the pieces as "
            "they were just after it was added."
        )
    return said


def _normals(header: Header) -> int:
    return header["model"]["n_features"] - header["model"]["manifold_dim"]


def _baseline(header: Header, errors: Table) -> list[str]:
    if not has_baseline(header, errors) or header["model"]["verdict"] == "exact":
        return []
    table, facts, which = values_of(errors), header["model"], measured_on(header)
    level, d = facts["recommended_level"], facts["manifold_dim"]
    best = table[f"{which}_mse"][level, table["kind"].tolist().index(defaults.KIND)]
    plane = table[f"frame_{which}_mse"][level]
    # A sphere lies in that plane, which thus gains one direction of noise without being better.
    if not plane < _CLEARLY_LESS * best * (1 - 1 / _normals(header)):
        return []
    return [
        f"A plane of dimension {d + 1}, with about a sphere's parameters, wins: its error at level "
        f"{level} is {1 - plane / best:.0%} lower. Consider `manifold_dim={d + 1}`."
    ]
