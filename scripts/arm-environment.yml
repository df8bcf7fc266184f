# The cross compiler of `./run build arm`, and the pip that fetches its LibTorch.
name: keel-arm
channels:
  - conda-forge
dependencies:
  - gxx_impl_linux-aarch64=15.*
  - python=3.12.*
  - pip
