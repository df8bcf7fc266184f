#!/usr/bin/env bash
# usage: scripts/fuzz.sh [SECONDS [NAME...]]
# Builds the libFuzzer programs, or those named, and runs each for SECONDS (default 60). A program starts from
# the files in tests/fixtures/fuzz/NAME/ and from what its earlier runs learnt. An input that breaks it is left
# in build-fuzz/findings/, and `build-fuzz/fuzz/NAME FILE` replays it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/environments.sh

seconds=${1:-60}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || refuse "\"$seconds\" is not a number of seconds; usage: scripts/fuzz.sh [SECONDS [NAME...]]"
mapfile -t known < <(find src -name '*_fuzz.cpp' -printf '%f\n' | sed 's/_fuzz\.cpp$//' | sort)
names=("${@:2}")
[ ${#names[@]} -gt 0 ] || names=("${known[@]}")
for name in "${names[@]}"; do
  [[ " ${known[*]} " == *" $name "* ]] || refuse "there is no ${name}_fuzz.cpp; use any of: ${known[*]}"
done

clang=$cache/fuzz
maintain "$clang" satisfy "$clang" scripts/fuzz-environment.yml install_packages "$clang"
export PATH=$PATH:$clang/bin KEEL_FUZZ_COMPILER=$clang/bin/clang++
./run build fuzz "${names[@]/%/_fuzz}"

broken=()
mkdir -p build-fuzz/findings
for name in "${names[@]}"; do
  inputs=("build-fuzz/corpus/$name")
  mkdir -p "${inputs[0]}"
  [ ! -d "tests/fixtures/fuzz/$name" ] || inputs+=("tests/fixtures/fuzz/$name")
  log=build-fuzz/$name.log
  if "build-fuzz/fuzz/$name" -max_total_time="$seconds" -timeout=20 -artifact_prefix="build-fuzz/findings/$name-" \
    "${inputs[@]}" >"$log" 2>&1; then
    echo "$name: $(tail -n 1 "$log")"
  else
    tail -n 60 "$log"
    broken+=("$name")
  fi
done
if [ ${#broken[@]} -gt 0 ]; then
  echo "error: found faults in ${broken[*]}; the inputs are in build-fuzz/findings/" >&2
  exit 1
fi
