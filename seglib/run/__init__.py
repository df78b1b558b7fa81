"""The command line, papermill and sweeps."""
