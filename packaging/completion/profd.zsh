#compdef profd
# zsh completion for profd: the options in its --help, and files.

if [[ $PREFIX == -* ]]; then
    _arguments --
else
    _files
fi
