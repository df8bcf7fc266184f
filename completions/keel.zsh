#compdef keel
# Completes keel's commands, flags and their choices, and otherwise files.
local -a found
found=(${(f)"$($words[1] complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
if (($#found)); then compadd -a found; else _files; fi
