name: seglib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - make
  - pip
  - pip:
      - --requirement requirements.txt
      - --editable . --config-settings editable_mode=compat
