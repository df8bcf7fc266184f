# PyTorch as the reference for tests and benchmarks. The product never runs Python.
name: keel-reference
channels:
  - conda-forge
dependencies:
  - python=3.12.*
  - pytorch=2.13.*=cpu*
  - numpy=2.5.*
  - llama.cpp=9222=cpu*
  - pip
