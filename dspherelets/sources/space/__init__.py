"""Where rows lie: coordinate systems, and the map from an input's rows to those that are fitted."""
