#compdef profctl
# zsh completion for profctl, which lists the candidates itself.

local -a finished lines
local expl result=1
finished=("${(@Q)words[2,CURRENT-1]}")
[[ $PREFIX == --*=* ]] && finished+=("${PREFIX%%=*}") && compset -P 1 '*='
lines=("${(@f)$("${${(Q)words[1]}/#\~/$HOME}" --complete "${(@)finished/#\~/$HOME}" \
    "${(Q)PREFIX}" 2>/dev/null)}")

(($#lines > 1)) && _wanted values expl profctl compadd -- "${(@)lines[2,-1]}" && result=0
case $lines[1] in
files) _files && result=0 ;;
folders) _path_files -/ && result=0 ;;
command*)
    shift ${lines[1]#command } words
    ((CURRENT -= ${lines[1]#command }))
    _normal && result=0
    ;;
esac
return result
