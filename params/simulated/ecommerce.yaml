# Overrides for `seglib run`; the defaults are in the notebook.
data: simulated
