"""Tangents, normals and curvatures of the fitted manifold."""
