# Holds the wheels of cuda-requirements.txt.
name: keel-cuda
channels:
  - conda-forge
dependencies:
  - python=3.12.*
  - pip
