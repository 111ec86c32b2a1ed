"""Figures of a fitted model, and a page that holds them all. They need the extra `report`.

Each figure draws on an ordinary matplotlib axes, or makes one, and returns it.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "plot_covering": "charts",
    "plot_errors": "charts",
    "plot_features": "charts",
    "plot_spectra": "charts",
    "plot_pieces": "pieces",
    "plot_curvature": "sampled",
    "plot_residual": "sampled",
    "plot_embedding": "embedding",
    "plot_mixture": "mixture",
    "write_report": "page",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dspherelets.report' has no attribute {name!r}")
    return getattr(import_module(f"dspherelets.report.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
