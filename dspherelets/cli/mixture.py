"""`dspherelets mixture`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from dspherelets import defaults
from dspherelets.cli import options

if TYPE_CHECKING:
    from dspherelets.methods.mixture.posterior import Posterior

_DEFAULTS = defaults.BayesianMixture


def _priors(_context: Any, _option: Any, items: list[str] | None) -> dict[str, float]:
    try:
        return {name.strip(): float(value) for name, value in (i.split("=") for i in items or [])}
    except ValueError:
        raise click.BadParameter("it must be like noise_shape=2,weight_shape=0.01.") from None


@click.command(cls=options.Grouped)
@options.input_and_output
@options.with_default("-d --manifold-dim", _DEFAULTS.MANIFOLD_DIM, "D", "The spheres' dimension.")
@options.with_default("--n-components", _DEFAULTS.N_COMPONENTS, "K", "The most spheres.")
@options.with_default("--n-kernels", _DEFAULTS.N_KERNELS, "L", "The most kernels on each sphere.")
@options.one_of(
    "--method",
    ["em", "gibbs"],
    _DEFAULTS.METHOD,
    "Find the posterior's mode, or draw from the posterior.",
)
@options.with_default("--max-iter", _DEFAULTS.MAX_ITER, "N", "The most sweeps of EM.")
@options.with_default(
    "--tol", _DEFAULTS.TOL, "GAIN", "EM stops when a sweep gains less for each row."
)
@options.with_default("--n-chains", _DEFAULTS.N_CHAINS, "N", "Gibbs chains.")
@options.with_default("--n-warmup", _DEFAULTS.N_WARMUP, "N", "Sweeps that each chain discards.")
@options.with_default("--n-draws", _DEFAULTS.N_DRAWS, "N", "Sweeps that each chain keeps.")
@click.option(
    "--priors",
    type=options.Listed(click.STRING),
    callback=_priors,
    metavar="NAME=X,...",
    help="Constants of the priors.  [default: scaled to the data]",
)
@options.selection
@options.weights
@options.feature_weights
@options.outliers
@options.preparation()
@options.points()
@options.figure
@options.running
def mixture(
    source: Any, store: str, figure: str | None, dry_run: bool, as_json: bool, **given: Any
) -> None:
    """Fit a Bayesian mixture of spheres, for density and clusters.

    INPUT is anything that fit reads, and OUTPUT is a Zarr store.
    Run the same command again to resume a job that was stopped.
    """
    from dspherelets.cli.printing import print_outline
    from dspherelets.cli.session import session, split_flags
    from dspherelets.methods.mixture.estimator import SphereletMixture
    from dspherelets.methods.mixture.fitting import outline, plan_mixture, run_mixture
    from dspherelets.methods.mixture.settings import MixtureSettings
    from dspherelets.report.files import check_figure, write_figure
    from dspherelets.report.mixture import plot_mixture
    from dspherelets.sources import Selection

    settings, selection = split_flags(given, MixtureSettings, Selection)
    with session(given, dry_run=dry_run) as running:
        job = plan_mixture(source, store, settings, selection, running)
        if figure:
            check_figure(figure, job)
        if dry_run:
            print_outline(outline(job, settings), as_json=as_json)
            return
        result = run_mixture(job, settings)
    print_mixture(result, as_json=as_json)
    if figure:
        fitted = SphereletMixture.load(store, storage_options=running.storage_options)
        write_figure(figure, job, partial(plot_mixture, fitted, None))


def print_mixture(result: "Posterior", *, as_json: bool) -> None:
    """Print the spheres in use, the noise, and whether the chains agree."""
    from dspherelets.cli.printing import print_facts, print_json, print_table, public_header, units

    draws, facts = result.draws, result.header["model"]
    weights, centers, radii = (values.mean(axis=(0, 1)) for values in draws[:3])
    noise, log_density = (draws.noise_variance**0.5).mean(), draws.mean_log_density.mean()
    if as_json:
        spheres = {"weights": weights, "centers": centers, "radii": radii}
        rest = {"noise": noise, "mean_log_density": log_density, "in_use": result.in_use()}
        print_json(public_header(result.header) | spheres | rest)
        return
    rows = [
        [str(k), f"{weights[k]:.3f}", f"{radii[k]:.4g}", _point(centers[k])]
        for k in sorted(weights.argsort()[-result.in_use().argmax() :])
    ]
    title = "Spheres in use" + units(result.header)
    print_table(title, ["component", "weight", "radius", "center"], rows)
    click.echo()
    counts = [f"{k} ({share:.1%})" for k, share in enumerate(result.in_use()) if share]
    lines = {"in use": ", ".join(counts), "noise": f"{noise:.3g}"}
    lines["training log density"] = f"{log_density:.4f}"
    for name, found in facts["diagnostics"].items():
        lines[name] = f"R-hat {found['r_hat']:.3f}, effective draws {found['ess']:,.0f}"
    print_facts(lines)


def _point(values: Any) -> str:
    return ", ".join([f"{value:.4g}" for value in values[:4]] + ["..."] * (len(values) > 4))
