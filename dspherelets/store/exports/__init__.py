"""A result's per-row outputs, written as one file for other programs.

`exporting` has the table of formats. `rows` reads the outputs as columns, `clouds` finds the point
that each row belongs to, and a module for each format writes them a block at a time.
"""
