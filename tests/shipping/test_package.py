"""The Debian package's life, on a private overlay of this machine's root. No systemd runs there."""

import os
import shutil
import subprocess

import pytest

# All writes go to memory, and every process ends with the first.
ENTER = """
mkdir layers root
mount -t tmpfs none layers
mkdir layers/upper layers/work
mount -t overlay none -o lowerdir=/,upperdir=layers/upper,workdir=layers/work root
for folder in run tmp; do mount -t tmpfs none root/$folder; done
mount -t proc none root/proc
mount --rbind /dev root/dev
cp profd.deb every_call.c root/tmp
# Images for containers leave manual pages out, and their index would take a minute to make.
rm -f root/etc/dpkg/dpkg.cfg.d/* root/var/lib/man-db/auto-update
echo ready
read -r end
"""


@pytest.fixture
def machine(box):
    if os.geteuid() != 0:
        pytest.skip("installing a package needs root, even in a private namespace")
    if any(map(os.path.exists, ("/etc/profd", "/var/lib/profd", "/usr/bin/profd"))):
        pytest.skip("this machine has profd installed already")
    (package,) = box.build.glob("shipping/deb/profd_*.deb")
    shutil.copy(package, box.folder / "profd.deb")
    shutil.copy(box.source / "tests/programs/every_call.c", box.folder)
    unshare = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "sh", "-ec", ENTER]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(unshare, cwd=box.folder, text=True, **pipes) as holder:
        if holder.stdout.readline() != "ready\n":
            pytest.skip(f"a private overlay is not allowed here: {holder.stderr.read().strip()}")
        spaces = f"/proc/{holder.pid}/ns"
        enter = (
            *("nsenter", f"--mount={spaces}/mnt", f"--net={spaces}/net"),
            *(f"--pid={spaces}/pid_for_children", "chroot", box.folder / "root"),
            *("env", "-i", "--chdir=/tmp", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/tmp"),
        )

        def run(script, user="root", **options):
            become = ("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups")
            return box.run(*enter, *become, "sh", "-ec", script, **options).stdout.strip()

        yield run


def start_service(machine):
    """What systemd would do for the units, without their sandbox."""
    machine("install -d -o profd -g profd /run/profd; install -d -o profd -g profd -m 750 ~profd")
    start = "$(sed -n 's/^ExecStart=//p' /lib/systemd/system/profd.service)"
    machine(f"{start} >/dev/null 2>&1 & echo $! >/run/profd/pid", "profd")


def test_install_use_upgrade_remove_and_purge(box, machine):
    def count_spans():
        return machine("profctl query -s job --format csv 'SELECT count(*) n FROM spans'", "member")

    machine("dpkg --install profd.deb; useradd --user-group --groups profd member")
    assert machine("dpkg --verify profd") == ""
    assert "libsqlite3-0 (>=" in machine("dpkg-query -Wf '${Depends}' profd")
    enabled = machine("find /etc/systemd -name 'profd.*' | sort").split()
    assert enabled == [
        "/etc/systemd/system/multi-user.target.wants/profd.service",
        "/etc/systemd/system/sockets.target.wants/profd.socket",
    ]
    machine(
        "cd /usr/share; ls man/man1/profctl-run.1.gz man/man5/profd.conf.5.gz "
        "bash-completion/completions/profctl zsh/vendor-completions/_profctl"
    )

    start_service(machine)
    box.wait_until(lambda: "recent" in machine("profctl status", status=None))
    machine("cc every_call.c $(pkg-config --cflags --libs profd) -o job", "member")
    machine("profctl run -s job ./job; profctl export job -o trace.json", "member")
    assert '"macro"' in machine("cat trace.json")
    assert count_spans().split() == ["n", "4"]
    script = "import profd\nwith profd.span('from python'): pass"
    machine(f'profctl run -s python /usr/bin/python3 -c "{script}"', "member")
    assert "from python" in machine("profctl stats python", "member")

    machine("sed -i 's/^#keep = .*/keep = 2h/' /etc/profd/profd.conf")
    machine(
        "dpkg-deb --raw-extract profd.deb newer; sed -i 's/^Version: .*/&.1/' newer/DEBIAN/control;"
        "dpkg-deb -Znone --build newer newer.deb; dpkg --install newer.deb"
    )
    assert machine("dpkg-query -Wf '${Version}' profd").endswith(".1")
    assert machine("grep ^keep /etc/profd/profd.conf") == "keep = 2h"
    assert count_spans().split() == ["n", "4"]

    machine("kill $(cat /run/profd/pid)")
    box.wait_until(lambda: machine("profctl status", status=None) == "")
    stored = machine("sha256sum /var/lib/profd/job.db")
    machine("dpkg --remove profd; test -e /etc/profd/profd.conf")
    assert machine("ls -d /usr/bin/prof[cd]* /usr/lib/*profd*", status=None) == ""
    machine("dpkg --purge profd; getent group profd")
    assert machine("find /etc -name 'profd*'") == ""
    assert machine("sha256sum /var/lib/profd/job.db") == stored
