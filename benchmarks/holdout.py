"""Reported against true error on rows that depend on each other, and what the holdout costs.

Run: python -m benchmarks.holdout [errors] [cost] [noise] [seeds]. Nothing is timed.
The winds come from Debian's package ferret-datasets.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import dspherelets
from tests import real_data
from tests.dependent_data import near_copies, series

WINDS = Path("/usr/share/ferret-vis/data/monthly_navy_winds.cdf")
ATLAS = ["TIME", "YAX_SUBSET", "XAX_SUBSET"]


class Case(NamedTuple):
    name: str
    data: Any
    new: np.ndarray
    options: dict[str, Any]

    def fit(self, **options: Any) -> dspherelets.Model:
        return dspherelets.fit(self.data, **{"manifold_dim": 2} | self.options | options)


def later_steps(name: str, grid: xr.DataArray, dims: list[str], new: int, d: int) -> Case:
    """The last `new` steps of the first of `dims` are the new rows."""

    def complete(part: xr.DataArray) -> np.ndarray:
        rows = part.transpose(*dims, ...).values.astype(float)
        rows = rows.reshape(-1, rows.shape[-1])
        return rows[np.isfinite(rows).all(axis=1)]

    past, future = grid[:-new], grid[-new:]
    options = {"sample_dims": dims, "manifold_dim": d}
    return Case(name, past, complete(future), options)


def atlas() -> Case:
    path = real_data.folder() / "data/ocean_atlas_subset.nc"
    grid = xr.load_dataset(path, decode_times=False).TEMP
    return later_steps("atlas, December", grid, ATLAS, 1, 2)


def real() -> Iterator[Case]:
    yield atlas()
    winds = xr.load_dataset(WINDS, decode_times=False).UWND
    yield later_steps("winds, a later year", winds, ["TIME", "FNOCX"], 12, 3)


def simulated() -> Iterator[Case]:
    for name, (rows, new) in {
        "exact copies": near_copies(2000, 10, jitter=0),
        "near copies": near_copies(2000, 10),
        "smooth series": series(20_000, 50),
        "rough series of 50 features": series(5000, 5, features=50, passes=1),
    }.items():
        yield Case(name, rows, new, {})


def mse(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.mean(np.sum((first - second) ** 2, axis=1)))


def reported(model: dspherelets.Model) -> tuple[float, float]:
    errors = model.errors.sel(kind="best", level=model.recommended_level)
    return float(errors.test_mse), float(errors.test_mse_se)


def errors() -> None:
    print("data | held out | reported | true | p < 0.01")
    for case in (*real(), *simulated()):
        for holdout_dim in (False, None):
            model = case.fit(holdout_dim=holdout_dim)
            (error, margin), true = reported(model), mse(model.project(case.new), case.new)
            alarms = np.mean(model.p_value(real_data.some_rows(case.new, 2000)) < 0.01)
            units = model.attrs["holdouts"][0]["units"]
            print(f"{case.name} | {units} | {error:.3g} ± {margin:.2g} | {true:.3g} | {alarms:.1%}")


def cost() -> None:
    print("data | error over that with single rows held out: projected | filled")
    for case in (*real(), *simulated()):
        # A tenth of the complete rows lose their last third, and so are left out of the fit.
        data, dims = xr.DataArray(case.data).astype(float), case.options.get("sample_dims", ())
        data = data.transpose(*dims, ...)
        rows = data.values.reshape(-1, data.shape[-1]).copy()
        chosen = np.isfinite(rows).all(axis=1) & (np.random.default_rng(0).random(len(rows)) < 0.1)
        truth = rows[chosen]
        rows[chosen, -max(rows.shape[1] // 3, 1) :] = np.nan
        gappy = case._replace(data=data.copy(data=rows.reshape(data.shape)))
        fitted = rows[np.isfinite(rows).all(axis=1)]
        blocks, single = (
            np.array([mse(model.project(fitted), fitted), mse(model.fill(rows[chosen]), truth)])
            for model in (gappy.fit(), gappy.fit(holdout_dim=False))
        )
        print(case.name, *(f"{ratio:.2f}" for ratio in blocks / single), sep=" | ")


def noise() -> None:
    print("data | distance to the noise-free rows over that with single rows: projected | denoised")
    torus, ocean = dspherelets.datasets.torus(2000), atlas()
    grid = ocean.data.transpose(*ATLAS, ...).astype(float)
    noisy = grid.copy(data=real_data.with_noise(grid.values, 0.3))
    cases = [
        (Case("near copies", near_copies(2000, 10)[0], torus, {}), np.repeat(torus, 10, axis=0)),
        (ocean._replace(name="atlas with noise of 0.3", data=noisy), grid.values),
    ]
    for case, clean in cases:
        rows, clean = (np.reshape(a, (-1, a.shape[-1]))[::7] for a in (np.array(case.data), clean))
        rows, clean = (a[np.isfinite(clean).all(axis=1)] for a in (rows, clean))
        blocks, single = (
            np.array([mse(model.project(rows), clean), mse(model.denoise(rows), clean)])
            for model in (case.fit(), case.fit(holdout_dim=False))
        )
        print(case.name, *(f"{ratio:.2f}" for ratio in blocks / single), sep=" | ")


def seeds() -> None:
    print("atlas, at level 8 | mean | spread between seeds | median standard error | covered")
    case = atlas()
    for blocks in ({}, {"holdout_dim": ATLAS[1:], "holdout_span": 15}):
        models = [case.fit(random_state=seed, max_depth=8, **blocks) for seed in range(10)]
        error, margin = np.transpose([reported(model) for model in models])
        covered = np.mean(abs(error - error.mean()) < 2 * margin)
        found = (f"{value:.2g}" for value in (error.mean(), error.std(ddof=1), np.median(margin)))
        print(models[0].attrs["holdouts"][0]["units"], *found, f"{covered:.0%}", sep=" | ")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (errors, cost, noise, seeds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    logging.disable(logging.WARNING)
    for name in parser.parse_args().parts or parts:
        parts[name]()
