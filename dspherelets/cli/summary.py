"""A fit's table and findings, as the commands print them."""

from typing import Any

from dspherelets.arrays import values_of
from dspherelets.cli.printing import print_json, print_table, print_text, public_header
from dspherelets.model import findings, summary
from dspherelets.store.tables import Table


def print_fit(header: dict[str, Any], errors: Table, *, as_json: bool) -> None:
    """Print the error at each level, spheres beside planes, then the verdict and the warnings."""
    if as_json:
        print_json(public_header(header) | {"errors": dict(sorted(values_of(errors).items()))})
        return
    facts, columns = header["model"], summary.level_table(header, errors)
    print_table(summary.title(header), list(columns), zip(*columns.values(), strict=True))
    verdict = f"Verdict: {facts['verdict']}. " if "verdict" in facts else ""
    warnings = [f"Warning: {text}" for text in header.get("warnings", ())]
    print_text(verdict + findings.advice(header), *findings.remarks(header, errors), *warnings)
