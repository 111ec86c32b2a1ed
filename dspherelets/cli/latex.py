"""A table as LaTeX, for the package booktabs."""

import re
from collections.abc import Mapping

from dspherelets.cli.messages import harmless

_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "\n": " "}
    | {"±": r"$\pm$", "×": r"$\times$", "²": "$^2$", "°": r"$^\circ$"}
)
_POWER = re.compile(r"(-?\d[\d.]*)e([-+]\d+)")


def latex_table(caption: str, columns: Mapping[str, list[str]]) -> str:
    """Return a floating table. Text from the data stays text."""
    sides = "".join("r" if heading else "l" for heading in columns)
    head, *body = (
        " & ".join(map(_cell, row)) + r" \\"
        for row in (columns, *zip(*columns.values(), strict=True))
    )
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_cell(caption)}}}",
        rf"\begin{{tabular}}{{{sides}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _cell(text: str) -> str:
    r"""Return a cell's source.

    >>> print(_cell("1.50e-03"), _cell("5% of a_b"))
    $1.50 \times 10^{-3}$ 5\% of a\_b
    """
    if number := _POWER.fullmatch(text):
        return rf"${number[1]} \times 10^{{{int(number[2])}}}$"
    return re.sub(r"^-(?=\d)", "$-$", harmless(text).translate(_ESCAPES))
