"""From a LiDAR scan to a LAZ file with normals and residuals, and a picture of them.

python workflows/lidar.py [DATA] OUTPUT

The scan autzen_trim.laz is fetched, unless DATA is a folder that has it, or a LAS or LAZ file.
"""

import subprocess
import sys

import click
import experiment
import laspy
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

import dspherelets

SCAN = "autzen_trim.laz"
MOST_DRAWN = 300_000


def annotate(scan, output):
    """Fit the scan, and write its points again with the outputs as extra dimensions."""
    store, annotated = output / "lidar.zarr", output / "lidar.laz"
    dspherelets.fit(
        scan,
        store,
        manifold_dim=2,
        kinds="all",
        points="compact",
        outputs=["normal", "principal_curvatures", "signed_distance"],
        toward="up",
        overwrite=True,
    )
    export = [sys.executable, "-m", "dspherelets", "export", store, annotated, "--overwrite"]
    subprocess.run(export, check=True)
    return annotated


def some_points(path):
    """Read evenly spaced points of the written file, as a viewer would find them."""
    names = [
        "x",
        "y",
        "z",
        "classification",
        "normal_x",
        "normal_y",
        "normal_z",
        "residual",
        "signed_distance",
    ]
    with laspy.open(path) as file:
        step = -(-file.header.point_count // MOST_DRAWN)
        runs = [
            pd.DataFrame({name: np.array(run[name])[::step] for name in names})
            for run in file.chunk_iterator(step * 2**16)
        ]
    return pd.concat(runs).dropna().sort_values("z")


def draw(points, credit):
    """Show the scan from above, with the highest points on top."""
    x, y = points.x - points.x.min(), points.y - points.y.min()
    figure, (left, right) = experiment.panels(1, 2, size=(4.6, 2.6))
    dots = {"s": 1.2e5 / len(points), "linewidths": 0, "rasterized": True}

    # Terrain is nearly level, so stretch the colors as a relief map stretches heights.
    east, north = np.tanh(3 * points[["normal_x", "normal_y"]].to_numpy().T)
    colors = np.column_stack([1 + east, 1 + north, 1 - (east + north) / 2]) / 2
    left.scatter(x, y, c=0.15 + 0.85 * colors, **dots)
    left.set_title("Normals: gray is level, red faces east, green north", fontsize="medium")

    low, high = points.residual[points.residual > 0].quantile([0.15, 0.99])
    shown = right.scatter(x, y, c=points.residual.clip(low), norm=LogNorm(low, high), **dots)
    right.set_title("Residuals: distance from the fitted surface", fontsize="medium")
    figure.colorbar(shown, shrink=0.85, label="the scan's unit of length")
    for ax in left, right:
        ax.set(aspect="equal", xmargin=0, ymargin=0)
        ax.set_axis_off()
    figure.supxlabel(credit, fontsize="small")
    return figure


def by_class(points):
    """Return the medians in each class of point."""
    slope = np.degrees(np.arccos(points.normal_z.clip(-1, 1)))
    groups = points.assign(slope=slope, distance=points.signed_distance.abs()).groupby(
        "classification"
    )
    return groups[["residual", "distance", "slope"]].median().assign(points=groups.size())


@click.command(help=__doc__)
@experiment.optional_data
@experiment.output_folder
def main(data, output):
    scan = data if data and data.is_file() else experiment.find_data(data, SCAN)
    output.mkdir(parents=True, exist_ok=True)
    points = some_points(annotate(scan, output))
    credit = (
        "Scan: the Autzen Stadium survey, from laspy's test data"
        if scan.name == SCAN
        else scan.name
    )
    table = by_class(points)
    experiment.save(output, "lidar", table, draw(points, credit), table)


if __name__ == "__main__":
    main()
