"""Completion, by typing into the real shells."""

import os
import pty
import re
import select
import signal
import subprocess

import pytest

# Control-T prints the line that is being edited, and clears it.
BASH = """
PS1=
. {share}/bash-completion/completions/profctl
. {share}/bash-completion/completions/profd
bind -x '"\\C-t": printf "<<%s>>\\n" "$READLINE_LINE"; READLINE_LINE='
"""
ZSH = """
PS1=
fpath=({share}/zsh/site-functions $fpath)
autoload compinit && compinit -u -D
show() {{ print -r "<<$BUFFER>>"; BUFFER= }}
zle -N show
bindkey -e '^T' show
unsetopt automenu
"""
SHELLS = {
    "bash": ("bash --noprofile --rcfile .zshrc -i", BASH),
    "bash-completion": (
        "bash --noprofile --rcfile .zshrc -i",
        ". /usr/share/bash-completion/bash_completion" + BASH,
    ),
    "zsh": ("zsh -d -i", ZSH),
}

# What is typed before the tab key, and what that adds.
LINES = {
    "profctl exp": "ort",
    "profctl --socket socket exp": "ort",
    "profctl --socket sock": "et",
    "profctl export --min": "-dur",
    "profctl list --min": "",
    "profctl export --format pe": "rfetto",
    "profctl export --format=pp": "rof",
    "profctl status --format p": "rometheus",
    "profctl list --format p": "",
    "profctl stats --sort se": "lf",
    "profctl stats --align ba": "seline",
    "profctl stats --limit ba": "",
    "profctl query -s ba": "seline",
    "profctl stop ba": "seline",
    "profctl stop not": "",
    "profctl show --dir elsewhere ba": "ckup",
    "profctl show --dir=elsewhere ba": "ckup",
    "profctl show --dir ~/elsewhere ba": "ckup",
    "profctl show --dir els": "ewhere/",
    "profctl show --dir not": "",
    "profctl show not": r"es\ \$\(x\).db",
    "profctl export -o not": r"es\ \$\(x\).db",
    "profctl import ba": "",
    "profctl run --no-gpu sha512s": "um",
    "profctl run -s x -- cat not": r"es\ \$\(x\).db",
    "profctl run cat --no-g": "",
    "profd --check": "-config",
    "profd --config not": r"es\ \$\(x\).db",
}


@pytest.fixture(params=SHELLS)
def complete(request, box):
    command, start_up = SHELLS[request.param]
    box.write(start_up.format(share=box.build / "share") + "echo '<<ready>>'\n", ".zshrc")
    path = f"{box.programs}:/usr/bin:/bin"
    env = box.env | {"HOME": str(box.folder), "ZDOTDIR": str(box.folder), "PATH": path}
    terminal, other_end = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", *command.split()],
        cwd=box.folder,
        env=env | {"TERM": "vt100"},
        **dict.fromkeys(["stdin", "stdout", "stderr"], other_end),
    )
    os.close(other_end)

    def read_line():
        seen = b""
        while not (found := re.search(rb"<<(.*)>>", seen)):
            assert select.select([terminal], [], [], 60)[0], seen
            seen += os.read(terminal, 4096)
        assert b"profctl:" not in seen
        return found[1].decode().rstrip()

    def complete(line):
        os.write(terminal, f"{line}\t\x14".encode())
        return read_line()

    assert read_line() == "ready"
    yield complete
    shell.send_signal(signal.SIGKILL)
    shell.wait()
    os.close(terminal)


def test_commands_options_values_sessions_and_files(box, complete):
    box.start_daemon()
    box.profctl("start", "baseline")
    (box.folder / "elsewhere").mkdir()
    box.write("", "elsewhere/backup.db")
    box.write("", "notes $(x).db")
    assert {line: complete(line) for line in LINES} == {
        line: line + added for line, added in LINES.items()
    }


def test_without_a_daemon_it_lists_the_folder_and_starts_none(box):
    box.name_no_socket()
    (box.folder / "sessions").mkdir()
    box.write("", "sessions/stored.db")
    for command in ("start", "show"):
        assert box.profctl("--complete", command, "").stdout.splitlines()[1:] == ["stored"]
    assert not list(box.folder.rglob("*.sock"))


def test_it_offers_what_help_lists(box, commands):
    def offered(*words):
        return box.profctl("--complete", *words).stdout.splitlines()[1:]

    assert offered("") == list(commands)
    for name in commands:
        listed = re.findall(r"^  (?:-., )?(--[a-z-]+)", box.profctl(name, "--help").stdout, re.M)
        assert offered(name, "-") == listed
