"""What the experiments share: where their data comes from, and how their results are saved."""

from pathlib import Path

import click
import pandas as pd
from matplotlib.figure import Figure

import dspherelets

KINDS = ["pca", "spca", "best"]
COLORS = {"pca": "#D55E00", "spca": "#009E73", "best": "#0072B2"}
MARKERS = {"pca": "s", "spca": "^", "best": "o"}
#: The formats of a figure, and their dots per inch.
FORMATS = {"png": 110, "pdf": 300}


def _at_most_one(context, parameter, paths):
    if len(paths) > 1:
        raise click.BadParameter("Give one path, or none to fetch the data.")
    return paths[0] if paths else None


# Only an argument that takes any number of values can be left out before another.
optional_data = click.argument(
    "data",
    metavar="[DATA]",
    nargs=-1,
    type=click.Path(exists=True, path_type=Path),
    callback=_at_most_one,
)
output_folder = click.argument("output", type=click.Path(file_okay=False, path_type=Path))
image_file = click.argument("image", type=click.Path(dir_okay=False, path_type=Path))


def find_data(folder, name):
    """Return the path of a file in the folder, or without a folder fetch it."""
    if folder is None:
        try:
            return dspherelets.datasets.fetch(name)
        except (dspherelets.Error, OSError) as error:
            raise click.ClickException(str(error)) from error
    if not (folder / name).is_file():
        raise click.ClickException(f"{folder} lacks {name}. Leave DATA out to fetch the data.")
    return folder / name


def read_table(folder, name):
    """Return the folder's NAME.csv, or without a folder that table from its public home."""
    if folder is None and name == "iris":
        from sklearn.datasets import load_iris

        names = ["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width", "Species"]
        return load_iris(as_frame=True).frame.set_axis(names, axis=1)
    if folder is None and name == "banknote":
        names = ["Variance", "Skewness", "Curtosis", "Entropy", "Class"]
        return pd.read_csv(find_data(None, "banknote.txt"), names=names)
    return pd.read_csv(find_data(folder, f"{name}.csv"))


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
