"""The LiDAR workflow, on the real scan."""

import laspy
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def test_the_scan_comes_back_with_normals_and_residuals(shared, data_cache, table_of, tmp_path):
    table = table_of("lidar")
    scan, written = (
        laspy.read(shared / "data/autzen_trim.laz"),
        laspy.read(tmp_path / "out/lidar.laz"),
    )
    for name in scan.point_format.dimension_names:
        assert_array_equal(written[name], scan[name])
    normal = np.column_stack([written[f"normal_{axis}"] for axis in "xyz"])
    assert_allclose(np.linalg.norm(normal, axis=1), 1)
    assert normal[:, 2].min() >= 0
    assert table.points[2] == 26_107
    # The ground is smoother and more level than what stands on it.
    assert table.residual[2] < table.residual[1]
    assert table.slope[2] < table.slope[1]
