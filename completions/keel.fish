# Completes keel's commands, flags and their choices, besides files.
function __keel_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    keel complete $words[2..] "$current" 2>/dev/null
end
complete -c keel -a '(__keel_complete)'
