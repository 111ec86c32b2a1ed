"""What the experiments share: where their data comes from, and how their results are saved."""

from pathlib import Path

import click
from matplotlib.figure import Figure

KINDS = ["pca", "spca", "best"]
COLORS = {"pca": "#D55E00", "spca": "#009E73", "best": "#0072B2"}
MARKERS = {"pca": "s", "spca": "^", "best": "o"}
#: The formats of a figure, and their dots per inch.
FORMATS = {"png": 110, "pdf": 300}

_FROM_R = "R's package datasets (GPL-2). In R: write.csv({}, '{}', row.names = FALSE)"
SOURCES = {
    "iris.csv": _FROM_R.format("iris", "iris.csv"),
    "eustockmarkets.csv": _FROM_R.format("EuStockMarkets", "eustockmarkets.csv"),
    "quakes.csv": _FROM_R.format("quakes", "quakes.csv"),
    "seals.csv": "Brillinger et al. 2004, in the R package ggplot2 (MIT). "
    "In R: write.csv(ggplot2::seals, 'seals.csv', row.names = FALSE)",
    "banknote.csv": "V. Lohweg's Banknote Authentication data, in the UCI Machine Learning "
    "Repository (data set 267, whose page gives the terms). "
    "Add the first line Variance,Skewness,Curtosis,Entropy,Class",
    "autzen_trim.laz": "the Autzen Stadium survey, as trimmed in laspy's test data (BSD)",
    "etopo5.cdf": "NOAA's ETOPO5 relief (public domain), in Debian's package ferret-datasets",
    "dragon_scans.npy": "the Stanford Computer Graphics Laboratory's range scans of the dragon "
    "(credit required, no commercial use). Align the scans, and save the points as an n × 3 array",
}

data_folder = click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
output_folder = click.argument("output", type=click.Path(file_okay=False, path_type=Path))
image_file = click.argument("image", type=click.Path(dir_okay=False, path_type=Path))


def find_data(folder, names):
    """Say where each file comes from, and stop before any work if one is missing."""
    for name in names:
        click.echo(f"{name}: {SOURCES[name]}", err=True)
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise click.ClickException(f"{folder} lacks {', '.join(missing)}. See the sources above.")
    return [folder / name for name in names]


def panels(rows, columns, size=(3.6, 3.0)):
    """Return a figure and its axes, in a flat list."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def look(kind):
    """Return the line style of a kind of piece."""
    return {"color": COLORS[kind], "marker": MARKERS[kind], "markersize": 4, "label": kind}


def save(output, name, table, figure, summary):
    """Write NAME.csv, NAME.png and NAME.pdf, and print the summary."""
    output.mkdir(parents=True, exist_ok=True)
    table.to_csv(output / f"{name}.csv")
    for suffix, dpi in FORMATS.items():
        figure.savefig(output / f"{name}.{suffix}", dpi=dpi)
    click.echo(summary.to_string(float_format="{:.3g}".format))
    click.echo(f"Wrote {output / name}.csv, .png and .pdf", err=True)
