"""A fitted model, and what it gives for each row."""
