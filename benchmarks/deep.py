"""Deep trees: the relief, flat memory on rough terrain, and a tile inside a survey.

Usage: python -m benchmarks.deep [relief] [terrain] [survey] [normals] [--data FOLDER] [--rows N,M]

The relief needs Debian's ferret-datasets, and the survey the Autzen scan among the shared data.
`normals` takes the survey from LAZ to LAZ, beside Open3D, which `--open3d PYTHON` must import.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import zarr

from benchmarks.timing import run

RELIEF = Path("/usr/share/ferret-vis/data/etopo5.cdf")
SCAN = Path(__file__).parents[2] / "shared/data/autzen_trim.laz"
CHUNK, COPIES = 2**19, 10
#: The stages whose work the driver does alone.
SERIAL = ("tree", "frames", "spheres", "pieces", "tables")
QUERY = """
import json, sys, numpy, dspherelets
model = dspherelets.load(sys.argv[1])
near = model.sample.observed.values[0] + numpy.random.default_rng(0).normal(0, 1e-4, (1000, 3))
print(json.dumps({"finite": bool(numpy.isfinite(getattr(model, sys.argv[2])(near)).all())}))
"""
OPEN3D = """
import sys, pathlib, laspy, numpy, open3d
files = sorted(pathlib.Path(sys.argv[1]).glob("*.laz"))
tiles = [laspy.read(file) for file in files]
X = numpy.concatenate([tile.xyz for tile in tiles])
cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(X - X.mean(axis=0)))
cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(30))
cloud.orient_normals_to_align_with_direction()
parts = numpy.split(numpy.asarray(cloud.normals), numpy.cumsum([len(tile) for tile in tiles]))
for file, tile, normals in zip(files, tiles, parts):
    tile.add_extra_dims([laspy.ExtraBytesParams(f"normal_{axis}", "f4") for axis in "xyz"])
    tile.normal_x, tile.normal_y, tile.normal_z = normals.T
    tile.write(pathlib.Path(sys.argv[2], file.name))
"""


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def megabytes(folder):
    return round(sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6)


def fit(name, source, output, *flags):
    """Fit with the defaults, and print one line."""
    shutil.rmtree(output, ignore_errors=True)
    done = run("-m", "dspherelets", "fit", source, output, "-d", 2, "--json", *flags)
    errors, seconds = done.result["errors"], done.result["seconds"]
    level, serial = done.result["model"]["recommended_level"], sum(seconds[s] for s in SERIAL)
    points = megabytes(output / "points")
    row(
        *(name, f"{done.result['rows']['total']:,}", f"{errors['pieces'][-1]:,}"),
        *(f"{errors['test_mse'][level][2]:.3g}", round(done.seconds), round(done.peak_mb)),
        *(megabytes(output) - points, points, f"{serial / sum(seconds.values()):.1%}"),
    )


def write_relief(path):
    sys.path.insert(0, str(Path(__file__).parents[1] / "workflows"))
    from relief import relief_rows

    zarr.create_array(path, data=relief_rows(RELIEF), chunks=(CHUNK, 3), overwrite=True)


def relief(options):
    write_relief(source := options.data / "relief.zarr")
    fit("relief", source, options.data / "result.zarr")


def write_terrain(path, rows):
    """Write points in no order over the relief's heights, tiled with mirror images."""
    import xarray as xr

    heights = xr.open_dataset(RELIEF, decode_times=False)["ROSE"].values / 50
    array = zarr.create_array(path, shape=(rows, 3), chunks=(CHUNK, 3), dtype="f4", overwrite=True)
    for start in range(0, rows, CHUNK):
        place = np.random.default_rng(start).random((min(CHUNK, rows - start), 2)) * rows**0.5
        last = np.array(heights.shape) - 1
        cell = abs((place.astype(int) + last) % (2 * last) - last)
        array[start : start + CHUNK] = np.column_stack([9.26 * place, heights[*cell.T]])


def terrain(options):
    output = options.data / "result.zarr"
    for rows in map(int, map(float, options.rows.split(","))):
        source = options.data / f"terrain-{rows}.zarr"
        if not source.exists():
            write_terrain(source, rows)
        fit("terrain, shuffled", source, output, "--memory-limit", "1GB", "--no-points")
    for method in ("project", "p_value"):
        done = run("-c", QUERY, output, method)
        row(f"load and {method}", "1,000", "", "", round(done.seconds), round(done.peak_mb))


def write_survey(folder):
    """Write shifted copies of the scan, side by side."""
    import laspy

    folder.mkdir(exist_ok=True)
    scan = laspy.read(SCAN)
    x, y = scan.X.copy(), scan.Y.copy()
    for i, j in np.ndindex(COPIES, COPIES):
        scan.X, scan.Y = x + i * np.ptp(x), y + j * np.ptp(y)
        scan.write(folder / f"tile-{i}{j}.laz")


def survey(options):
    import laspy

    import dspherelets

    folder, whole, alone = (options.data / name for name in ("survey", "result.zarr", "tile.zarr"))
    write_survey(folder)
    tile = folder / "tile-45.laz"
    fit("one tile", tile, alone)
    fit("survey of 100 tiles", folder, whole)
    X, found = laspy.read(tile).xyz, []
    lowered = X - [0, 0, 0.5]
    for model in map(dspherelets.load, (alone, whole)):
        residual, normal = model.residual(X), model.geometry(X).normal.values
        tilt = np.degrees(np.arccos(abs(normal[:, 2]).clip(max=1)))
        p_values = np.median(model.p_value(X)), np.median(model.p_value(lowered))
        found.append([np.mean(residual**2) ** 0.5, np.median(residual), np.median(tilt), *p_values])
    print()
    row("tile", "RMS residual", "median residual", "median tilt", "median p", "half a foot lower")
    for name, values in zip(("alone", "in the survey"), found, strict=True):
        row(name, *(f"{value:.3g}" for value in values))


def normals(options):
    folder, store, tiles = (options.data / name for name in ("survey", "result.zarr", "tiles"))
    write_survey(folder)
    for old in (store, tiles):
        shutil.rmtree(old, ignore_errors=True)
    flags = "-d", 2, "--no-points", "--outputs", "normal", "--toward", "up"
    steps = {
        "fit": run("-m", "dspherelets", "fit", folder, store, *flags),
        "export": run("-m", "dspherelets", "export", store, f"{tiles}/", "--format", "laz"),
        "Open3D": run("-c", OPEN3D, folder, tiles, python=options.open3d),
    }
    print()
    row("step", "seconds", "peak MB")
    for name, step in steps.items():
        row(name, f"{step.seconds:.1f}", round(step.peak_mb))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["relief", "terrain", "survey"])
    parser.add_argument("--data", type=Path, default=Path("benchmark-data"))
    parser.add_argument("--rows", default="3e7,3e8")
    parser.add_argument("--open3d", default=sys.executable, metavar="PYTHON")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    headings = "held-out MSE", "seconds", "peak MB", "model MB", "points MB", "driver alone"
    row("input", "rows", "pieces", *headings)
    for section in options.sections:
        globals()[section](options)
