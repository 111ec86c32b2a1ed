"""What compiled loops are made of: compiling, vector instructions, hashing and grouping rows."""
