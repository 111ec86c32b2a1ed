"""The pieces that stand for a cell's rows, and their errors."""
