"""Every kind of input, as blocks of rows.

A module per format finds the `Contents` of an input: labelled arrays that are read by slices.
`selecting` settles what is a sample and what a feature, whatever the format, and the `Source` reads
and decodes the blocks. `objects` builds on `formats`, and both build on `selecting`.
"""

from dspherelets.sources.inventory import Inventory
from dspherelets.sources.layout import Layout
from dspherelets.sources.opening import like_input, open_source
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.source import Block, Source

__all__ = ["Block", "Inventory", "Layout", "Selection", "Source", "like_input", "open_source"]
