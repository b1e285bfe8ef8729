"""The export of a thousand sessions, beside that of one with as many spans."""

import shutil
import sqlite3
import statistics
from contextlib import closing
from pathlib import Path

from report import Row, target
from tools import Profd, call, require_count, timed_to_file

LIMITED = ("prlimit", "--nofile=1024:1024")


def make_hosts(session: Path, folder: Path, count: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for rank in range(count):
        copy = shutil.copy(session, folder / f"{rank}.db")
        with closing(sqlite3.connect(copy)) as connection:
            connection.executescript(
                "PRAGMA synchronous = OFF;"
                f"UPDATE meta SET value = 'node{rank}' WHERE key = 'host';"
                f"UPDATE processes SET host = 'node{rank}', rank = {rank}, identity = {rank}"
            )


def compare(profd: Profd, count: int, spans: int, rounds: int) -> list[Row]:
    with profd.daemon():
        profd.record("part", spans)
        profd.record("whole", count * spans)
    hosts, output = profd.folder.with_name("hosts"), profd.folder.with_name("many.json")
    make_hosts(profd.file("part"), hosts, count)
    stored = call(profd.profctl, "query", hosts, "--format=csv", "SELECT count(*) FROM spans")
    require_count("The folder", int(stored.split()[-1]), count * (spans + 1))
    export = (*LIMITED, profd.profctl, "export", "-o", "-")
    turns = [
        [timed_to_file(output, *export, source) for source in (profd.file("whole"), hosts)]
        for _ in range(rounds)
    ]
    one, many = (statistics.median(turn[index] for turn in turns) for index in (0, 1))
    call("time", "-f", "%M", "-o", output, *export[:-1], "/dev/null", hosts)
    what = f"{count:,} sessions of {spans:,} spans"
    unit = f"x one session's ({many:.2f} and {one:.2f} s)"
    return [
        target(f"{what}: export rate", one / many, unit, "at least", 0.5),
        target(f"{what}: memory", int(output.read_text()) / 1024, "MiB", "at most", 512),
    ]


def measure(profd: Profd, quick: bool) -> list[Row]:
    if quick:
        return compare(profd, 20, 10_000, 1)
    return compare(profd, 1000, 10_000, 3)
