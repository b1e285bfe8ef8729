"""How py-spy and Austin sample a process, and what their recordings hold."""

import re
import signal
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools import Word

RATE = 20
PROGRAMS = Path(__file__).parent.parent.parent / "build/tools/samplers/bin"

Stack = tuple[str, ...]


@dataclass
class Peer:
    name: str
    words: Callable[[int, Path], tuple[Word, ...]]
    function: str  # finds the functions in a line of its output
    is_weighed_by_time: bool  # a line is one sample and ends in its time, and not in a count

    @contextmanager
    def sampling(self, pid: int, output: Path) -> Iterator[int]:
        command = [str(word) for word in self.words(pid, output)]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, stdout=quiet, stderr=quiet) as process:
            try:
                yield process.pid
            finally:
                process.send_signal(signal.SIGINT)

    def lines(self, output: Path) -> Iterator[tuple[Stack, int]]:
        for line in output.read_text().splitlines():
            if stack := tuple(re.findall(self.function, line)):
                yield stack, int(line.rpartition(" ")[2])

    def samples_in(self, function: str, output: Path) -> int:
        weights = [weight for stack, weight in self.lines(output) if function in stack]
        return len(weights) if self.is_weighed_by_time else sum(weights)

    def weights(self, output: Path) -> Counter[str]:
        """By innermost function."""
        weights: Counter[str] = Counter()
        for stack, weight in self.lines(output):
            weights[stack[-1]] += weight
        return weights


def py_spy(pid: int, output: Path) -> tuple[Word, ...]:
    options = "--nonblocking", "--idle", "--threads", "--format", "raw", "--rate", RATE
    return PROGRAMS / "py-spy", "record", *options, "--output", output, "--pid", pid


def austin(pid: int, output: Path) -> tuple[Word, ...]:
    return PROGRAMS / "austin", "--interval", 1_000_000 // RATE, "--output", output, "--pid", pid


PEERS = [
    Peer("py-spy", py_spy, r";([\w<>.]+) \(", is_weighed_by_time=False),
    Peer("Austin", austin, r";[^;:]+:([\w<>.]+):\d+", is_weighed_by_time=True),
]
