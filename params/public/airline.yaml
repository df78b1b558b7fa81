# Overrides for `seglib run --data public`; the defaults are in the notebook.
data: public
