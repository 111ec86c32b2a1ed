"""A Gaussian in every cell, and what follows: densities, filled gaps, denoised rows, draws."""
