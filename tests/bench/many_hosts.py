"""The export of a thousand sessions, beside that of one with as many spans.

Each is a copy of one rank of work_ranks.c under another host's name. A session has a fixed cost, so
the ratio falls where they have few events each.
"""

import shutil
import sqlite3
import statistics
from contextlib import closing
from pathlib import Path

from report import PageRow, Row, target
from tools import NO_RECENT, Profd, call, cost_of, require_count, timed_to_file

LIMITED = ("prlimit", "--nofile=1024:1024")
STEPS, OPERATORS = 303, 7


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


def compare(profd: Profd, count: int, rounds: int) -> list[Row]:
    with profd.service(NO_RECENT):
        spans = profd.record_ranks("part", 1, STEPS, OPERATORS)
        profd.record_ranks("whole", 1, count * STEPS, OPERATORS)
    hosts, output = profd.folder.with_name("hosts"), profd.folder.with_name("many.json")
    make_hosts(profd.file("part"), hosts, count)
    stored = call(profd.profctl, "query", hosts, "--format=csv", "SELECT count(*) FROM spans")
    require_count("The folder", int(stored.split()[-1]), count * spans)
    export = (*LIMITED, profd.profctl, "export", "-o", "-")
    sources, holds = (profd.file("whole"), hosts), {'"cat":"cpu_op"': count * STEPS * 4 * OPERATORS}
    turns = [
        [timed_to_file(output, *export, source, holds=holds) for source in sources]
        for _ in range(rounds)
    ]
    one, many = (statistics.median(turn[index] for turn in turns) for index in (0, 1))
    memory = cost_of(*export[:-1], "/dev/null", hosts).peak_mib
    what = f"{count:,} sessions of {spans:,} spans"
    unit = f"x one session's ({many:.2f} and {one:.2f} s)"
    return [
        PageRow(target(f"{what}: export rate", one / many, unit, "at least", 0.5)),
        target(f"{what}: memory", memory, "MiB", "at most", 512),
    ]


def measure(profd: Profd, quick: bool) -> list[Row]:
    if quick:
        return compare(profd, 20, 1)
    return compare(profd, 1000, 3)
