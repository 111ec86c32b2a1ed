"""One reader for each kind of Python object."""
