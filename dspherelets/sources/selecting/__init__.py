"""Which of an input's arrays and dimensions are features, samples and weights."""
