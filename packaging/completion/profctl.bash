# bash completion for profctl, which lists the candidates itself.
# shellcheck shell=bash

_profctl() {
    local words=("${COMP_WORDS[@]:1:COMP_CWORD-1}") kind place
    {
        read -r kind place
        mapfile -t COMPREPLY
    } < <("${1/#\~/$HOME}" --complete "${words[@]/#\~/$HOME}" "$2" 2>/dev/null)
    case $kind in
    files) _profctl_add -f "$2" ;;
    folders) _profctl_add -d "$2" ;;
    command)
        if declare -F _command_offset >/dev/null; then
            _command_offset "$place"
        elif ((place == COMP_CWORD)); then
            _profctl_add -c "$2"
        else
            _profctl_add -f "$2"
        fi
        ;;
    esac
}

_profctl_add() {
    compopt -o filenames
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$1" -- "$2")
}

complete -F _profctl profctl
