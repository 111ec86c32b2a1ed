"""From an input to a model: the settings, the passes and the tables."""
