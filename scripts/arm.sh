# Installs what builds Keel for aarch64 on an x86-64 Debian host, and emulates it. Sourced after environments.sh.
# shellcheck shell=bash disable=SC2154  # environments.sh sets cache and tools

export KEEL_ARM=$cache/arm

# Unpacks the Debian packages of the list $2, and those that they need, into the folder $1. apt works from a state of its
# own, so the system's packages stay as they are.
unpack_debian() {
  local state=$1.apt mirror options packages package
  # shellcheck disable=SC2016  # apt fills it in
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p) || true
  [ -n "$mirror" ] || refuse "apt knows no mirror of Debian; ./run build arm needs a Debian host, after apt-get update"
  rm -rf "$1" "$state"
  mkdir -p "$1" "$state"/{lists,archives}/partial "$state/parts"
  touch "$state/status"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$state/sources.list"
  options=(-qq -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
    -o "Dir::Etc::sourcelist=$state/sources.list" -o "Dir::Etc::sourceparts=$state/parts"
    -o APT::Architecture=arm64 -o APT::Architectures::=amd64)
  mapfile -t packages < <(grep -v '^#' "$2")
  apt-get "${options[@]}" update --error-on=any
  apt-get "${options[@]}" install --download-only --no-install-recommends "${packages[@]}"
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$1"; done
  ln -s usr/lib "$1/lib"
  rm -rf "$state"
}

# Unpacks the aarch64 wheels of the list $2 into the folder $1.
unpack_wheels() {
  rm -rf "$1"
  KEEL_REFERENCE_PYTHON=$KEEL_ARM/bin/python install_requirements --no-compile --no-deps --only-binary :all: \
    --platform manylinux_2_28_aarch64 --target "$1" "$2"
  # The wheel's copy of these headers would hide those of the libfmt that Keel links.
  rm -r "$1/torch/include/fmt"
}

fill_arm() {
  local shared
  satisfy "$KEEL_ARM" scripts/arm-environment.yml install_packages "$KEEL_ARM"
  satisfy "$KEEL_ARM/debian" scripts/arm-debian.txt unpack_debian "$KEEL_ARM/debian"
  satisfy "$KEEL_ARM/wheels" scripts/arm-requirements.txt unpack_wheels "$KEEL_ARM/wheels"
  # These libraries are only headers, and Keel needs other versions than Debian's.
  for shared in include/{CLI,nlohmann,toml++} share/cmake/{CLI11,nlohmann_json} lib/cmake/tomlplusplus; do
    mkdir -p "$KEEL_ARM/debian/usr/${shared%/*}"
    ln -sfT "$tools/$shared" "$KEEL_ARM/debian/usr/$shared"
  done
}

use_arm() {
  [ "$(uname -m)" = x86_64 ] || refuse "the preset arm cross-compiles on x86-64, and this host is $(uname -m); use ./run build"
  maintain "$KEEL_ARM" fill_arm
  unset CMAKE_PREFIX_PATH
}
