"""What a fit found, and what to do next, in words."""

from typing import Literal

Verdict = Literal["exact", "noise-reached", "too-shallow", "too-few-rows", "no-manifold"]


def explain(
    verdict: str,
    *,
    level: int,
    noise: float | None,
    max_depth: int,
    full_depth: int,
    manifold_dim: int,
    n_features: int,
    large_leaves: bool,
) -> str:
    """Return one or two sentences on a verdict, with keywords in backticks."""
    if verdict == "exact":
        return f"The pieces of level {level} fit the rows to rounding, so finer ones add nothing."
    if verdict == "noise-reached":
        return (
            f"The error reaches a floor, at noise of about {noise:.3g} in each feature. "
            f"Use level {level}: finer pieces come no closer to the noise-free rows."
        )
    if verdict == "too-shallow":
        return (
            f"The tree stops at depth {max_depth} before the error reaches a floor, so what is "
            "left may be misfit and not noise. Raise `max_depth` for a closer fit: "
            f"the rows last to about `max_depth={full_depth}`."
        )
    if verdict == "too-few-rows":
        other = ", or a lower `min_samples_leaf`" * large_leaves
        other += ", or perhaps a higher `manifold_dim`" * (manifold_dim + 1 < n_features)
        return (
            "The cells run out of rows before the error reaches a floor, so what is left may be "
            f"misfit and not noise. Use level {level}; a closer fit needs more rows{other}."
        )
    return (
        f"No level has thin cells, so the rows show no manifold of dimension {manifold_dim}. "
        "Try another `manifold_dim`, or other features."
    )
