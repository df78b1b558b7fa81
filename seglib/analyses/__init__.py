"""The five analyses. Each reads a table, fits and validates a model, and returns a result."""
