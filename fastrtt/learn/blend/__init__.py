"""The cross-validated classifier: its candidates, its folds, and how they are weighed."""
