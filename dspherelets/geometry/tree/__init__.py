"""The tree of cells: growing it, routing rows through it, and its cuts."""
