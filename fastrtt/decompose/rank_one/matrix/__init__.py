"""Singular triplets of a matrix: the top one, or many at once."""
