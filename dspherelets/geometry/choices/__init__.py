"""What is chosen from the data: the scale, the dimension and the stray rows."""
