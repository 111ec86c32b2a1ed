"""What `update` and `project` make of new rows: their selection, their units, and repeats."""

import laspy
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dspherelets
from dspherelets import InputError, fit, update
from tests.sources.clouds import scan
from tests.support import run

QUICK = {"manifold_dim": 2, "max_depth": 2}


def sphere(n, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, 3))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def added(model):
    return model.attrs["updates"][-1]["rows"]["total"]


def table(n, seed, start="2001"):
    frame = pd.DataFrame(sphere(n, seed), columns=list("xyz"))
    days = pd.date_range(start, periods=n)
    return frame.assign(cls=np.arange(n) % 2, site=np.resize(list("abc"), n), when=days)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_update_keeps_conditions_on_columns_but_not_on_time(tmp_path, suffix):
    a, b = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    for path, frame in ((a, table(600, 0)), (b, table(60, 1, "2010"))):
        getattr(frame, f"to_{suffix}")(path, index=False)
    select = {"cls": 1, "site": "a", "when": slice("2001-01", "2001-12"), "sample": slice(0, 60)}
    model = fit(a, tmp_path / "m.zarr", select=select, **QUICK)
    new = update(model, b)
    assert added(new) == 10
    assert any("when=2001-01:2001-12 and sample=0:60," in w for w in new.attrs["warnings"])
    assert added(update(new, table(120, 2))) == 20
    assert added(update(model, b, select={"site": ["a", "b"]})) == 20
    assert added(update(model, b, select={})) == 60
    bare = update(model, sphere(50, 3))
    assert added(bare) == 50
    assert any("cls=1 and site=a" in w for w in bare.attrs["warnings"])
    assert "cls=1" in run("project", tmp_path / "m.zarr", b, tmp_path / "p.zarr").stderr


def test_an_update_keeps_a_class_of_points_and_exports_them(tmp_path):
    # The second scan has as many points as the fit kept.
    scan(rows=slice(0, 225)).write(tmp_path / "a.las")
    scan(rows=slice(225, None)).write(tmp_path / "b.las")
    model = fit(tmp_path / "a.las", select={"classification": 2}, **QUICK)
    assert added(update(model, tmp_path / "b.las", tmp_path / "u.zarr")) == 25
    assert run("export", tmp_path / "u.zarr", tmp_path / "u.las").exit_code == 0
    assert list(laspy.read(tmp_path / "u.las").classification) == [2] * 25


def grid(values, start="2001"):
    coords = {"time": pd.date_range(start, periods=values.shape[1])}
    return xr.Dataset({"t": (("station", "time", "depth"), values)}, coords)


def test_an_update_keeps_a_mask_and_a_region():
    def ocean(seed, start):
        data = xr.DataArray(sphere(240, seed).reshape(10, 4, 6, 3), dims=("time", "y", "x", "z"))
        mask = ("y", "x"), np.arange(24).reshape(4, 6) % 2
        return data.assign_coords(time=pd.date_range(start, periods=10), y=range(4), basin=mask)

    select = {"basin": 1, "y": slice(0, 1), "time": "2001"}
    model = fit(ocean(0, "2001"), sample_dims=["time", "y", "x"], select=select, **QUICK)
    assert added(update(model, ocean(1, "2002"))) == 60


def profiles(seed, depth="m", **units):
    variables = {
        name: (("obs", "depth"), sphere(200, seed + k), {"units": unit})
        for k, (name, unit) in enumerate(units.items())
    }
    return xr.Dataset(variables, {"depth": ("depth", [1, 2, 3], {"units": depth})})


@pytest.mark.parametrize("other", [{"a": "ft", "b": "K"}, {"a": "m", "b": "K", "depth": "km"}])
def test_another_unit_of_one_variable_or_a_coordinate_is_refused(other):
    model = fit(profiles(0, a="m", b="K"), variables=["a", "b"], **QUICK)
    for use in (model.project, lambda data: update(model, data)):
        with pytest.raises(InputError, match=r"(a in ft|depth in km), but the fit was in m"):
            use(profiles(5, **other))
    assert update(model, profiles(5, "metres", a="m", b="kelvin")).attrs["warnings"] == []
    [doubt] = update(model, profiles(5, a="paces", b="K")).attrs["warnings"]
    assert "a in paces" in doubt


@pytest.mark.parametrize("names", ["a", "ab"])
def test_all_values_in_another_unit_are_refused(names):
    model = fit(profiles(0, **dict.fromkeys(names, "ppm")), variables=list(names), **QUICK)
    for use in (model.project, lambda data: update(model, data)):
        with pytest.raises(InputError, match="is in ppb, but the fit was in ppm"):
            use(profiles(5, **dict.fromkeys(names, "ppb")))


def in_system(path, rows, system, *, extended=False):
    las = scan(6, rows=rows)
    las.vlrs.pop()
    if isinstance(system, int):
        keys = np.array([1, 1, 0, 1, 3072, 0, 1, system], "<u2").tobytes()
        las.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", keys))
    elif extended:
        las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.vlrs.known.WktCoordinateSystemVlr(system)])
    else:
        las.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(system))
    las.write(path)
    return path


@pytest.mark.parametrize(
    ("system", "extended", "differs"),
    [
        (32610, False, False),
        ('PROJCS["UTM 10N", AUTHORITY["EPSG","32610"]]', True, False),
        ('PROJCS["Oregon",UNIT["foot",0.3048,AUTHORITY["EPSG","9002"]]]', True, True),
        ('PROJCS["Oregon"]', False, True),
    ],
)
def test_a_coordinate_system_that_cannot_be_read_is_named(tmp_path, system, extended, differs):
    a = in_system(tmp_path / "a.las", slice(0, 200), 32610)
    b = in_system(tmp_path / "b.laz", slice(200, None), system, extended=extended)
    model = fit(a, tmp_path / "m.zarr", **QUICK)
    for said in (
        " ".join(fit([a, b], **QUICK).attrs["warnings"]),
        " ".join(update(model, b).attrs["warnings"]),
        run("project", tmp_path / "m.zarr", b, tmp_path / "p.zarr").stderr,
    ):
        assert ("b.laz has the coordinate system" in said) == differs


def far(seed):
    return sphere(2000, seed) + np.array([4.1e6, 3.2e6, 3.7e6])


def sparse(seed):
    return sphere(5000, seed) * (np.random.default_rng(seed).random((5000, 1)) < 0.05) + 0.0


def rounded(seed):
    return np.rint(12 * sphere(6000, seed))


def partly_still(seed):
    return np.vstack([sphere(1500), sphere(500, seed + 1)])


@pytest.mark.parametrize("make", [far, sparse, rounded])
def test_rows_that_only_resemble_the_old_ones_are_added(make):
    model = fit(make(0), **QUICK)
    for seed in (1, 2, 3):
        model = update(model, make(seed))
    for again in (make(0), make(2), make(2)[700:1500]):
        with pytest.raises(InputError, match="already"):
            update(model, again)


def test_rows_that_stay_the_same_among_new_ones_are_added():
    model = update(fit(partly_still(0), **QUICK), partly_still(1))
    assert added(model) == 2000
    assert any("exact copies" in text for text in model.attrs["warnings"])


def test_values_of_a_feature_that_the_fit_lacked_are_named():
    model = fit(table(300, 0)[list("xyz")].assign(w=np.nan), **QUICK)
    new = table(300, 1)[list("xyz")]
    assert update(model, new.assign(w=np.nan)).attrs["warnings"] == []
    assert "have values of w, which" in update(model, new.assign(w=1.0)).attrs["warnings"][0]


def test_zeros_mark_no_input():
    model = update(fit(sparse(0), **QUICK), np.zeros((100, 3)))
    assert added(update(model, np.vstack([np.zeros((100, 3)), sparse(1)]))) == 5100


def test_a_copy_in_single_precision_is_recognised():
    X = sphere(500) + 20
    with pytest.raises(InputError, match="already"):
        update(fit(X, standardize=True, **QUICK), X.astype(np.float32))


def test_a_file_of_an_earlier_archive_is_refused(tmp_path):
    paths = [tmp_path / f"{k}.nc" for k in range(5)]
    for k, path in enumerate(paths):
        grid(sphere(400, k).reshape(4, 100, 3), str(2000 + k)).to_netcdf(path)
    model = fit(paths[:3], sample_dims=["station", "time"], **QUICK)
    update(model, paths[3], tmp_path / "u.zarr")
    for old in (model, dspherelets.load(tmp_path / "u.zarr")):
        for again in (paths[1], [paths[0], paths[4]]):
            with pytest.raises(InputError, match=r"rows of \S*[01]\.nc already"):
                update(old, again)
        assert added(update(old, paths[4])) == 400


def test_a_file_that_grew_along_its_second_dimension_is_refused():
    values = sphere(3000).reshape(10, 300, 3)
    model = fit(grid(values[:, :200]), sample_dims=["station", "time"], **QUICK)
    with pytest.raises(InputError, match="already"):
        update(model, grid(values))
    assert added(update(model, grid(values), select={"time": slice("2001-07-20", None)})) == 1000
