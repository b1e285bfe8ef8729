"""The build for Arm, under qemu, which keeps this machine's order of memory accesses."""

import os
import re
import subprocess

import pytest

PAGE_SIZE = "import os; print(os.sysconf('SC_PAGESIZE'))"

# Each thread goes round its ring. It does not fork, as qemu cannot start a thread after that.
THREADS = r"""
    #include <profd.h>
    #include <pthread.h>

    static void *work(void *unused)
    {
        for (int index = 0; index < 20000; index++) {
            PROFD_SCOPE("test", "gr\u00f6\u00dfe");
            profd_arg_int("index", -index);
        }
        return unused;
    }

    int main(void)
    {
        pthread_t threads[2];
        for (int index = 0; index < 2; index++)
            pthread_create(&threads[index], 0, work, 0);
        for (int index = 0; index < 2; index++)
            pthread_join(threads[index], 0);
    }
"""


@pytest.fixture(params=[4096, 65536], ids="pages of {}".format)
def arm(request, box):
    """Starts the Arm daemon, and gives the words that run an Arm program."""
    sysroot = os.environ["PROFD_TEST_SYSROOT"]
    emulator = ["qemu-aarch64", "-L", sysroot, "-p", str(request.param)]

    def words(program, *arguments):
        return [*emulator, box.build / "shipping/aarch64" / program, *arguments]

    # Newer ones have only this machine's size.
    getconf = box.run(*words(f"{sysroot}/usr/bin/python3", "-Sc", PAGE_SIZE), status=None)
    if request.param != 4096 and getconf.stdout.strip() != str(request.param):
        pytest.skip(f"this qemu cannot show a program pages of {request.param} bytes")
    box.daemon = subprocess.Popen(words("bin/profd"), env=box.env, stderr=subprocess.DEVNULL)
    box.wait_until(lambda: box.run(*words("bin/profctl", "status"), status=None).returncode == 0)
    return words


def test_run_export_and_query(box, arm):
    tree = box.build / "shipping/aarch64"
    flags = ("-O2", f"-I{tree}/include", f"-L{tree}/lib", f"-Wl,-rpath,{tree}/lib", "-lprofd")
    box.run("aarch64-linux-gnu-gcc", box.write(THREADS, "job.c"), *flags, "-pthread", "-o", "job")
    record = arm("bin/profctl", "run", "-s", "s", "--", *arm(box.folder / "job"))
    box.run(*record, env={"PROFD_BLOCK": "1"})
    sums = "SELECT name, count(*), sum(json_extract(args, '$.index')) FROM spans GROUP BY tid"
    assert box.query(sums) == [("größe", 20_000, -sum(range(20_000)))] * 2
    assert box.query("SELECT * FROM losses") == []

    box.run(*arm("bin/profctl", "export", "s", "-o", "arm.json"))
    box.profctl("export", "s", "-o", "native.json")
    assert box.trace("arm.json")["traceEvents"] == box.trace("native.json")["traceEvents"]
    query = ("query", "-s", "s", "SELECT name, args, dur FROM spans ORDER BY id")
    assert box.run(*arm("bin/profctl", *query)).stdout == box.profctl(*query).stdout


def test_a_killed_python_keeps_its_spans(box, arm):
    script = """
        import os, profd
        for index in range(50_000):
            with profd.span("größe"):
                pass
        with profd.span("last"):
            os.kill(os.getpid(), 9)
    """
    python = arm(os.environ["PROFD_TEST_SYSROOT"] + "/usr/bin/python3", "-S", box.write(script))
    env = {"PYTHONPATH": str(box.build / "shipping/aarch64/lib/profd/python"), "PROFD_BLOCK": "1"}
    box.run(*arm("bin/profctl", "run", "-s", "s", "--", *python), env=env, status=128 + 9)
    counts = "SELECT name, count(*), sum(open) FROM spans GROUP BY 1 ORDER BY 1"
    assert box.query(counts) == [("größe", 50_000, 0), ("last", 1, 1)]


def test_the_inline_begin_releases_the_depth(box):
    source = box.write("#include <profd.h>\nvoid f(profd_name_t n) { profd_begin(n); }", "f.c")
    include = box.build / "include"
    code = box.run("aarch64-linux-gnu-gcc", "-O2", "-S", "-o-", "-I", include, source).stdout
    assert set(re.findall(r"\b(str|stlr)\b", code)) == {"stlr"}
