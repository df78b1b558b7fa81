# Overrides for `seglib run benchmark`; the defaults are in the notebook.
data: simulated
