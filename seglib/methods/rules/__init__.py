"""Interpretable classifiers (scorecards and rule lists), their SQL, and their validation."""
