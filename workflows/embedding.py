"""t-SNE on arcs, on chords and on plain distances, for iris, banknotes and handwritten digits.

python workflows/embedding.py [DATA] OUTPUT

The tables are fetched, unless DATA is a folder with iris.csv and banknote.csv.
"""

from itertools import product

import click
import experiment
import numpy as np
import pandas as pd
from openTSNE import TSNE
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

import dspherelets

METHODS = ("plain", "chords", "arcs")
MANIFOLD_DIMS = {"iris": 1, "banknote": 2, "digits": 5}
JUDGES = 10  # the neighbours that both scores look at


def load(folder, most_rows):
    """Return each data set's rows and labels. Copies of a row would vote for each other."""
    tables = {name: experiment.read_table(folder, name) for name in ("iris", "banknote")}
    tables["digits"] = load_digits(as_frame=True).frame
    data = {}
    for name, table in tables.items():
        table = table.drop_duplicates().sample(frac=1, random_state=0).head(most_rows)
        data[name] = table.iloc[:, :-1].to_numpy(float), pd.factorize(table.iloc[:, -1])[0]
    return data


def lay_out(X, method, manifold_dim, seed):
    if method == "plain":
        return np.array(TSNE(perplexity=30, neighbors="exact", random_state=seed).fit(X))
    return dspherelets.embed(X, manifold_dim=manifold_dim, edges=method, random_state=seed)


def scores(X, labels, Y):
    """Return trustworthiness, and the share of rows whose neighbours vote for their label."""
    votes = KNeighborsClassifier(JUDGES).fit(Y, labels).predict(None)
    return {
        "trustworthiness": trustworthiness(X, Y, n_neighbors=JUDGES),
        "accuracy": (votes == labels).mean(),
    }


@click.command(help=__doc__)
@experiment.optional_data
@experiment.output_folder
@click.option("--seeds", type=click.IntRange(1), default=1, show_default=True)
@click.option("--rows", type=click.IntRange(100), default=2000, help="The most rows of each set.")
def main(data, output, seeds, rows):
    sets, results = load(data, rows), {}
    figure, axes = experiment.panels(len(sets), len(METHODS))
    for ax, (name, method) in zip(axes, product(sets, METHODS), strict=True):
        X, labels = sets[name]
        for seed in range(seeds):
            Y = lay_out(X, method, MANIFOLD_DIMS[name], seed)
            results[name, method, seed] = scores(X, labels, Y)
        ax.scatter(*Y.T, c=labels, cmap="tab10", vmin=0, vmax=9, s=4)
        ax.set(title=f"{name}: {method}", xticks=[], yticks=[])
    table = pd.DataFrame(results).T.rename_axis(["data", "method", "seed"])
    summary = table.groupby(level=["data", "method"], sort=False).mean()
    experiment.save(output, "embedding", table, figure, summary)


if __name__ == "__main__":
    main()
