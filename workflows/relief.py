"""Error against scale on the Earth's relief: 9.3 million heights, down to cells of 20 rows.

python workflows/relief.py [DATA] OUTPUT

The heights are NOAA's ETOPO5. They are fetched, unless DATA is a folder with etopo5.cdf.
"""

import tempfile
from pathlib import Path

import click
import experiment
import numpy as np
import xarray as xr

import dspherelets
from dspherelets import report

#: Five minutes of latitude are 9.26 km. Heights are in units of 50 m, so that slopes matter.
STEP, HEIGHT_UNIT = 9.26, 50


def relief_rows(path, stride=1):
    """Return a row (north, east, height) for each point of the grid."""
    with xr.open_dataset(path, decode_times=False) as dataset:
        height = dataset["ROSE"].values[::stride, ::stride]
    north, east = STEP * stride * np.indices(height.shape, dtype=np.float32)
    return np.stack([north, east, height / HEIGHT_UNIT], axis=-1, dtype=np.float32).reshape(-1, 3)


def draw(model):
    figure, axes = experiment.panels(1, 3)
    report.plot_errors(model, axes[0], against="pieces").get_legend().remove()
    report.plot_errors(model, axes[1], against="diameter").get_legend().remove()
    mse = model.errors.test_mse
    axes[2].plot(mse.level, mse.sel(kind="best") / mse.sel(kind="pca"), **experiment.look("best"))
    axes[2].set(xlabel="level", ylabel="held-out MSE over that of planes", ylim=(0, 1.05))
    axes[2].locator_params("x", integer=True)
    axes[2].legend(*axes[1].get_legend_handles_labels(), loc="lower left", frameon=False)
    return figure


@click.command(help=__doc__)
@experiment.optional_data
@experiment.output_folder
@click.option("--stride", type=click.IntRange(1), default=1, help="Take every so many points.")
def main(data, output, stride):
    path = experiment.find_data(data, "etopo5.cdf")
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "relief.zarr")
        model = dspherelets.fit(relief_rows(path, stride), store, manifold_dim=2, points=False)
    table = model.errors.test_mse.to_pandas()
    table.insert(0, "diameter", model.errors.diameter)
    table.insert(0, "pieces", model.errors.pieces)
    experiment.save(output, "relief", table, draw(model), table)
    # Below the last few levels, most cells have run out of rows.
    levels = range(4, model.depth - 3)
    click.echo(f"Slope against the diameter: {model.slope(levels=levels):.2f}")


if __name__ == "__main__":
    main()
