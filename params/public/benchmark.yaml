# Overrides for `seglib run benchmark --data public`; the defaults are in the notebook.
data: public
n_repeats: 2
n_jobs: -1
