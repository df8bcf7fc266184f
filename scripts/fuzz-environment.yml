# The compiler that scripts/fuzz.sh installs. The libraries come from environment.yml.
name: keel-fuzz
channels:
  - conda-forge
dependencies:
  - clangxx=22.1.*
  - compiler-rt=22.1.*
  - llvm-tools=22.1.*
