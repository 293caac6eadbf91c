"""`CPTransformer`, and the fits and scores behind it."""
