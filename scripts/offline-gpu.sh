#!/usr/bin/env bash
# Builds, tests and benchmarks Keel from the bundle of scripts/make_bundle.py, on a GPU host with no network.
# It needs python3 with PyTorch's wheel, nvcc and its host compiler, CMake and Ninja. Results go to $OUT, or results/.
# usage: offline-gpu.sh [build] [test] [bench]; the default is all three
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
bundled=$PWD/bundled
export KEEL_BUILD=$PWD/build-offline
results=${OUT:-results}
mkdir -p "$results"

has_gpu() {
  python3 -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'
}

do_build() {
  [ -d "$bundled" ] || { echo "error: there is no bundled/; unpack what scripts/make_bundle.py made" >&2 && exit 2; }
  local torch architectures="80;90;100"
  torch=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
  if has_gpu; then architectures=$(python3 -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())'); fi
  PKG_CONFIG_LIBDIR=$bundled/lib/pkgconfig:$bundled/share/pkgconfig cmake -G Ninja -B "$KEEL_BUILD" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DCMAKE_PREFIX_PATH="$torch;$bundled" \
    -DCMAKE_EXE_LINKER_FLAGS="-L$bundled/lib -Wl,-rpath,$bundled/lib" -DPKG_CONFIG_EXECUTABLE="$bundled/bin/pkg-config.bin" \
    -DKEEL_CUDA=ON -DKEEL_CUDA_ARCHITECTURES="$architectures" -DKEEL_MPI=OFF \
    -DKEEL_DOWNLOADS=OFF -DKEEL_PARQUET=OFF -DKEEL_EXPORTER=OFF
  cmake --build "$KEEL_BUILD" -j "$(nproc)" -- keel engine_test
}

# check FILE COMMAND...: a failure is remembered, but time on a GPU is too scarce to stop for it.
failures=()
check() {
  "${@:2}" 2>&1 | tee "$results/$1" || failures+=("$1")
}

do_test() {
  has_gpu || echo "warning: there is no GPU here, so only the CPU is checked" >&2
  check tests.txt "$KEEL_BUILD/src/engine/engine_test" --gtest_brief=1 --gtest_filter='-Cpu/*'
  check doctor.txt "$KEEL_BUILD/keel" doctor
  # Saves in the background, is killed, resumes, and must end where an undisturbed run does.
  rm -rf "$KEEL_BUILD/drill"
  check drill.txt env KEEL_CACHE="$KEEL_BUILD/cache" "$KEEL_BUILD/keel" drill examples/demo/recipe.toml \
    --faults kill --duration 12s --every 16s --out "$KEEL_BUILD/drill" --set model.from=tiny-llama \
    --set model.init=random --set train.steps=1000000 --set train.precision=bf16 --set checkpoint.every=1s
}

do_bench() {
  local options=()
  has_gpu || options=(--rehearse)
  check benchmark.md python3 bench/gpu.py "${options[@]}"
}

[ $# -gt 0 ] || set -- build test bench
for stage in "$@"; do
  case $stage in
    build) do_build ;;
    test) do_test ;;
    bench) do_bench ;;
    *) echo "error: there is no stage \"$stage\"; use build, test or bench" >&2 && exit 2 ;;
  esac
  echo "$stage: done after $SECONDS s"
done
[ ${#failures[@]} -eq 0 ] || { echo "error: see ${failures[*]} in $results" >&2 && exit 1; }
