"""The CP fit of a complete matrix, which is its truncated SVD."""
