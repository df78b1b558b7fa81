"""The algorithms: arrays and frames in, results out. Nothing here reads a file or draws."""
