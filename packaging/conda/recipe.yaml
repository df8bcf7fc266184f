# The conda package, for the CPU: rattler-build build --recipe packaging/conda --channel conda-forge
package:
  name: keel
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  script:
    - cmake -B build-conda -G Ninja ${CMAKE_ARGS} -DCMAKE_INSTALL_PREFIX="$PREFIX" -DKEEL_TESTS=OFF
      -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DKEEL_CHECKOUT="$RECIPE_DIR/../.."
    - cmake --build build-conda -j "$CPU_COUNT"
    - cmake --install build-conda

requirements:
  build:
    - cxx-compiler 2.0.*
    - cmake 4.4.*
    - ninja
    - pkg-config
    - git
  # The versions are those of environment.yml.
  host:
    - libtorch 2.13.* cpu*
    - libhwy 1.4.*
    - openmpi 5.0.*
    - simdjson 4.6.*
    - nlohmann_json 3.12.*
    - pcre2 10.47.*
    - libutf8proc 2.11.*
    - tomlplusplus 3.3.*
    - xxhash 0.8.*
    - zstd 1.5.*
    - zlib 1.3.*
    - libarrow 25.0.*
    - libparquet 25.0.*
    - cli11 2.7.*
    - fmt 12.1.*
    - libcurl 8.23.*
    - openssl 3.*
    - cpp-httplib 0.43.*
  run:
    - libtorch 2.13.* cpu*
    - libstdcxx >=15
    - libgcc >=15

tests:
  - script:
      - keel --version
      - keel doctor

about:
  summary: Trains language models, from a laptop to a cluster
  license: Apache-2.0
  license_file: LICENSE
