import io
from itertools import product

import laspy
import lazrs
import numpy as np
import plyfile
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dspherelets import InputError
from tests.sources.clouds import CLASSES, XYZ, scan
from tests.sources.reading import opened, rows_of


@pytest.mark.parametrize(("name", "point_format"), [("a.las", 3), ("a.laz", 1), ("a.laz", 7)])
def test_las_gives_scaled_coordinates_and_other_dimensions_by_name(tmp_path, name, point_format):
    scan(point_format).write(path := tmp_path / name)
    source = opened(path, weights="intensity", label="classification")
    assert (source.dtype, source.in_memory) == ("f8", False)
    assert source.layout.feature_names() == ["x", "y", "z"]
    assert_allclose(rows_of(source), XYZ, rtol=0, atol=1e-8)
    assert_array_equal(source.read((slice(7, 10),)).weights, [7, 8, 9])
    assert_array_equal(source.coords()["classification"].values, CLASSES)
    chosen = rows_of(opened(path, variables=["echo[1]", "z"]))
    assert_allclose(chosen, np.column_stack([np.arange(300) / 2, XYZ[:, 2]]))


def test_laz_whose_chunks_differ_in_size_is_read_from_any_point(tmp_path):
    las = scan(7)
    las.write(stream := io.BytesIO(), do_compress=True)
    stream.seek(0)
    header = laspy.LasHeader.read_from(stream)
    recipe = lazrs.LazVlr.new_for_compression(7, las.point_format.num_extra_bytes, True)
    start = stream.getvalue()[: header.offset_to_point_data]
    with (tmp_path / "a.copc.laz").open("w+b") as file:
        file.write(start.replace(header.vlrs.get("LasZipVlr")[0].record_data, recipe.record_data()))
        compressor = lazrs.LasZipCompressor(file, recipe)
        compressor.compress_chunks([p.tobytes() for p in np.split(las.points.array, [70, 100])])
        compressor.done()
    source = opened(tmp_path / "a.copc.laz")
    assert source.chunk_shape == (200,)
    assert_allclose(rows_of(source), XYZ, rtol=0, atol=1e-8)


def test_withheld_points_are_missing(tmp_path):
    las = scan()
    las.withheld = np.arange(300) == 5
    las.write(tmp_path / "a.las")
    assert np.isnan(rows_of(opened(tmp_path / "a.las"))).any(axis=1).nonzero()[0].tolist() == [5]


def test_a_real_scan_is_read_as_laspy_reads_it(shared):
    path = shared / "data" / "autzen_trim.laz"
    assert_array_equal(rows_of(opened(path), step=40_001), laspy.read(path).xyz)


def write_ply(path, form, *, lists=False, faces_first=False):
    fields = [("z", "f8"), ("red", "u1"), ("x", "f8"), ("y", "f8"), *[("views", "O")] * lists]
    vertices = np.zeros(300, fields)
    vertices["x"], vertices["y"], vertices["z"], vertices["red"] = *XYZ.T, CLASSES
    for place in range(300 * lists):
        vertices["views"][place] = np.arange(place % 3 + 1)
    faces = np.array([([0, 1, 2],)] * 50, [("vertex_indices", "i4", 3)])
    elements = [
        plyfile.PlyElement.describe(*pair) for pair in [(vertices, "vertex"), (faces, "face")]
    ]
    order = "=" if form == "ascii" else form
    plyfile.PlyData(elements[:: -1 if faces_first else 1], form == "ascii", order).write(path)


# plyfile writes big-endian numbers wrongly beside lists, so that form cannot be made here.
@pytest.mark.parametrize(
    ("form", "layout"),
    [(">", {}), *product(["ascii", "<"], [{}, {"lists": True}, {"faces_first": True}])],
    ids=str,
)
def test_ply_vertices(tmp_path, form, layout):
    write_ply(path := tmp_path / "a.ply", form, **layout)
    source = opened(path, weights="red")
    assert_array_equal(rows_of(source), XYZ)
    assert_array_equal(source.read((slice(0, 300),)).weights, CLASSES)


@pytest.mark.parametrize("form", ["ascii", "<"])
def test_a_ply_comment_may_be_in_any_script(tmp_path, form):
    write_ply(path := tmp_path / "a.ply", form)
    path.write_bytes(path.read_bytes().replace(b"element", "comment Zürich\nelement".encode(), 1))
    assert_array_equal(rows_of(opened(path)), XYZ)


def write_pcd(path, storage):
    head = "# .PCD v0.7|FIELDS x y z _ h|SIZE 8 8 8 1 4|TYPE F F F U F|COUNT 1 1 1 4 2|POINTS 300"
    points = np.zeros(300, [("xyz", "f8", 3), ("_", "u1", 4), ("h", "f4", 2)])
    points["xyz"] = XYZ
    with path.open("wb") as file:
        file.write(f"{head}|DATA {storage}|".replace("|", "\n").encode())
        if storage == "ascii":
            np.savetxt(file, np.column_stack([XYZ, np.zeros((300, 6))]))
        else:
            file.write(points.tobytes())


def test_pcd_is_read_or_refused_by_name(tmp_path):
    for storage in ("ascii", "binary"):
        write_pcd(tmp_path / "a.pcd", storage)
        assert_array_equal(rows_of(opened(tmp_path / "a.pcd")), XYZ)
    write_pcd(tmp_path / "a.pcd", "binary_compressed")
    with pytest.raises(InputError, match="PCD file of the kind binary_compressed"):
        opened(tmp_path / "a.pcd")


WRITERS = {
    "a.las": lambda path: scan().write(path),
    "a.laz": lambda path: scan().write(path),
    "extended.laz": lambda path: scan(7, extended=True).write(path),
    "text.ply": lambda path: write_ply(path, "ascii"),
    "binary.ply": lambda path: write_ply(path, ">"),
    "binary.pcd": lambda path: write_pcd(path, "binary"),
    "text.pcd": lambda path: write_pcd(path, "ascii"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_cloud_that_is_cut_anywhere_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    whole = path.read_bytes()
    for size in (20, 100, 240, 400, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            opened(path)
