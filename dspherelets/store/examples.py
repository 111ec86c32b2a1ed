"""Write generated data as a chunked Zarr input."""

import os
from pathlib import Path

import zarr

from dspherelets.arrays import Array


def save_example(path: Path, X: Array, chunk_rows: int) -> None:
    """Write rows (n, p) so that the same rows always make the same input."""
    zarr.create_array(path, data=X, chunks=(chunk_rows, X.shape[1]))
    # A job knows its input by the files' times, and a second demo should find its first result.
    for file in path.rglob("*"):
        os.utime(file, (0, 0))
