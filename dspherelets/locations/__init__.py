"""Paths and URLs: their file systems, and names for them that are safe to show."""
