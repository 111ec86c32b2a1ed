"""A result's per-row outputs, written as files for other programs.

`exporting` has the table of formats. `rows` reads the outputs as columns, and `tiles` shares them
out among the input's files. `inputs` finds the input again, and `clouds` the point that each row
belongs to. A module for each format writes them a block at a time.
"""
