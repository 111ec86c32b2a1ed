"""What a cell's moments say: its frame and its distribution."""
