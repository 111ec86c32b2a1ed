"""Many files or objects as one input."""
