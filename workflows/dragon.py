"""Spheres against planes on range scans of the Stanford dragon.

python workflows/dragon.py DATA OUTPUT
"""

import click
import experiment

import dspherelets
from dspherelets import report


def draw(model):
    figure, axes = experiment.panels(2, 3, size=(4.2, 3.4))
    for ax, share in zip(axes, (1 / 2, 2 / 3, 5 / 6), strict=False):
        report.plot_pieces(model, ax, level=round(share * model.depth))
    report.plot_errors(model, axes[3], against="pieces")
    report.plot_errors(model, axes[4], against="parameters")
    report.plot_curvature(model, axes[5])
    figure.supxlabel("Scans: Stanford Computer Graphics Laboratory", fontsize="small")
    return figure


@click.command(help=__doc__)
@experiment.data_folder
@experiment.output_folder
@click.option("--max-depth", type=click.IntRange(0), default=12, show_default=True)
def main(data, output, max_depth):
    [path] = experiment.find_data(data, ["dragon_scans.npy"])
    model = dspherelets.fit(path, manifold_dim=2, max_depth=max_depth)
    summary = model.errors.pieces.to_dataframe().join(model.errors.test_mse.to_pandas())
    summary[["spca/pca", "best/pca"]] = summary[["spca", "best"]].div(summary["pca"], axis=0)
    table = model.errors.to_dataframe(["level", "kind"])
    experiment.save(output, "dragon", table, draw(model), summary)


if __name__ == "__main__":
    main()
