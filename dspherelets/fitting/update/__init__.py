"""Adding rows to a model, without the rows that it has seen."""
