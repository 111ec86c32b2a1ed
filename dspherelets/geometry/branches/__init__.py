"""Trees too large for memory: a trunk, and branches that are grafted onto it as needed."""
