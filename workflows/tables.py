"""Local spheres against local planes on small tables, over repeated random halves.

python workflows/tables.py [DATA] OUTPUT

The tables are fetched, unless DATA is a folder that has each as NAME.csv. The seals of the R
package ggplot2 are used only from such a folder.
"""

import click
import experiment
import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator

import dspherelets

#: The dimension of the pieces, and the columns.
TABLES = {
    "iris": (1, ["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width"]),
    "eustockmarkets": (1, ["DAX", "SMI", "CAC", "FTSE"]),
    "quakes": (1, ["lat", "long", "depth", "mag", "stations"]),
    "seals": (2, ["lat", "long", "delta_long", "delta_lat"]),
    "banknote": (2, ["Variance", "Skewness", "Curtosis", "Entropy"]),
}


def standardized(folder, name):
    """Read a table's columns, each with mean 0 and sample variance 1."""
    try:
        frame = experiment.read_table(folder, name)[TABLES[name][1]].astype(float)
    except (KeyError, ValueError) as error:
        raise click.ClickException(f"{name}: {error}") from error
    return ((frame - frame.mean()) / frame.std()).dropna().to_numpy()


def held_out_errors(train, test, manifold_dim, max_depth):
    """Return pieces and test MSE by level, with the splitting rule of the spherelets authors."""
    model = dspherelets.fit(
        train,
        manifold_dim=manifold_dim,
        max_depth=max_depth,
        split="pca",
        min_samples_leaf=6,
        holdout=0,
    )
    table = model.errors.pieces.to_dataframe()
    for kind in experiment.KINDS:
        gaps = (test - model.project(test, level=level, kind=kind) for level in table.index)
        table[kind] = [np.square(gap).sum(axis=1).mean() for gap in gaps]
    return table


def over_halves(X, manifold_dim, repeats):
    """Return the mean over random halves, its spread, and how often spheres beat planes."""
    depth, runs = int(np.log2(len(X) / 12)) + 1, []
    for seed in range(repeats):
        train, test = np.array_split(np.random.default_rng(seed).permutation(X), 2)
        runs.append(held_out_errors(train, test, manifold_dim, depth))
    runs = pd.concat(runs)
    wins = runs[["spca", "best"]].lt(runs["pca"], axis=0).groupby("level").mean()
    spread = runs[experiment.KINDS].groupby("level").std()
    return runs.groupby("level").mean().join([spread.add_suffix("_sd"), wins.add_suffix("_wins")])


def draw(table):
    figure, axes = experiment.panels(2, 3)
    names = table.index.unique("data")
    for ax, name in zip(axes, names, strict=False):
        rows = table.loc[name]
        for kind in experiment.KINDS:
            ax.errorbar(rows.pieces, rows[kind], rows[f"{kind}_sd"], **experiment.look(kind))
        ax.set(xscale="log", yscale="log", xlabel="pieces", ylabel="test MSE")
        ax.set_xticks([size for size in (1, 2, 4, 8, 16, 32, 64) if size <= rows.pieces.max()])
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.minorticks_off()
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:g}")
        ax.set_title(f"{name}, d = {TABLES[name][0]}")
    axes[-1].legend(*axes[0].get_legend_handles_labels(), loc="center", title="mean ± s.d.")
    for ax in axes[len(names) :]:
        ax.set_axis_off()
    return figure


@click.command(help=__doc__)
@experiment.optional_data
@experiment.output_folder
@click.option("--repeats", type=click.IntRange(2), default=20, show_default=True)
def main(data, output, repeats):
    rows = {name: standardized(data, name) for name in TABLES if data or name != "seals"}
    results = {name: over_halves(X, TABLES[name][0], repeats) for name, X in rows.items()}
    table = pd.concat(results, names=["data"])
    summary = table[["pieces", *experiment.KINDS, "spca_wins", "best_wins"]]
    experiment.save(output, "tables", table, draw(table), summary)


if __name__ == "__main__":
    main()
