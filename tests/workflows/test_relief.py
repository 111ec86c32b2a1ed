"""The study of the relief, on a coarser grid of the real heights."""

from pathlib import Path

from tests.support import unavailable

DATA = Path("/usr/share/ferret-vis/data")


def test_the_error_falls_at_every_scale_and_spheres_gain(table_of):
    if not (DATA / "etopo5.cdf").exists():
        unavailable("the relief is in Debian's package ferret-datasets")
    table = table_of("relief", DATA, "--stride", 5)
    assert table.pieces.iloc[-1] > 3 * 4096
    assert table.best[:14].is_monotonic_decreasing
    assert (table.best < table.pca).all()
