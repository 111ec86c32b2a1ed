"""A small laser scan, for the tests of point clouds and of exports."""

import laspy
import numpy as np

_PLACES = np.random.default_rng(0).uniform(-5, 5, (300, 2))
#: Far from the origin, where float32 would lose the millimetres.
XYZ = np.column_stack([_PLACES, (_PLACES**2).sum(axis=1) / 9]).round(3) + np.array([6e5, 4e6, 90])
XYZ.flags.writeable = False  # Many test modules share it.
CLASSES = np.arange(300) % 3 + 1


def scan(point_format=3, *, extended=False, rows=slice(None), offsets=(6e5, 4e6, 0)):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.full(3, 0.001), np.array(offsets, float)
    header.add_extra_dim(laspy.ExtraBytesParams("echo", "2i2", scales=[0.5] * 2, offsets=[0] * 2))
    las = laspy.LasData(header)
    las.x, las.y, las.z = XYZ[rows].T
    las.classification, las.intensity = CLASSES[rows], np.arange(300)[rows]
    las.points.array["echo"][:, 1] = np.arange(300)[rows]
    system = laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["a grid"]')
    if extended:
        las.evlrs = laspy.vlrs.vlrlist.VLRList([system])
    else:
        las.vlrs.append(system)
    return las
