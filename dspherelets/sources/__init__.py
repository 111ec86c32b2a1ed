"""Every kind of input, as blocks of rows.

A module per format finds the `Contents` of an input: labelled arrays that are read by slices.
`choosing`, `arranging` and `matching` settle what is a sample and what a feature, whatever the
format, and the `Source` reads and decodes the blocks.
"""

from dspherelets.sources.decoding import Block
from dspherelets.sources.inventory import Inventory
from dspherelets.sources.layout import Layout
from dspherelets.sources.opening import like_input, open_source
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.source import Source

__all__ = ["Block", "Inventory", "Layout", "Selection", "Source", "like_input", "open_source"]
