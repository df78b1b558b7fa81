"""Reading and validating tables, building features, and the simulated and public data."""
