#!/usr/bin/env bash
# Builds, tests and benchmarks Keel on a GPU host with no network. --help says how.
exec python3 "$(dirname "${BASH_SOURCE[0]}")/gpu_report.py" "$@"
