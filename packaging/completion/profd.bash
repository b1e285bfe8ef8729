# bash completion for profd: the options in its --help, and files.
# shellcheck shell=bash

_profd() {
    [[ $2 == -* ]] || return 0
    local options
    options=$("${1/#\~/$HOME}" --help 2>/dev/null | sed -n 's/^  \(-., \)\{0,1\}\(--[a-z-]*\).*/\2/p')
    mapfile -t COMPREPLY < <(compgen -W "$options" -- "$2")
}

complete -o default -F _profd profd
