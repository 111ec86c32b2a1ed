"""A variable of a file that netCDF4 has open."""

from contextlib import suppress
from typing import Any

import numpy as np

from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.formats.hdf5 import library_lock
from dspherelets.sources.formats.netcdf_classic import check_length
from dspherelets.sources.layout import Layout
from dspherelets.sources.packing import with_default_fill
from dspherelets.sources.selecting.choosing import lone_array
from dspherelets.sources.selecting.selection import Selection


def read_object(variable: Any, selection: Selection, like: Layout | None) -> Contents:
    """Load a variable as stored, so that it is decoded just as its file's path would be."""
    with library_lock():
        group, masks, scales = variable.group(), variable.mask, variable.scale
        with suppress(FileNotFoundError):  # A file may live in memory, or on a server.
            if group.data_model.startswith("NETCDF3"):
                group.sync()
                check_length(group.filepath())
        attrs = {key: variable.getncattr(key) for key in variable.ncattrs()}
        variable.set_auto_maskandscale(False)
        try:
            values = np.asarray(variable[...])
        finally:
            variable.set_auto_mask(masks)
            variable.set_auto_scale(scales)
    return lone_array(Field(None, values, None, with_default_fill(attrs, values.dtype)), selection)
