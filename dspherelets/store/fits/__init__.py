"""A fit's typed parts, and the only code that knows how they are stored. See docs/format.md."""
