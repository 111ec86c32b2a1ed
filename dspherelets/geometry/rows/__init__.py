"""Rows before there is a tree: their features, the holdout and the sample."""
