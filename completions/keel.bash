# Completes keel's commands, flags and their choices, and otherwise files.
# shellcheck shell=bash
_keel() {
  mapfile -t COMPREPLY < <("$1" complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _keel keel
