"""The railway paper: K-means that excludes outliers from its centers."""
