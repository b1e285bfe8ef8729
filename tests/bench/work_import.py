"""Gives the seconds of `import torch`, those in which it finds and runs its entry points, and
whether profd's was among them."""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any


def main() -> None:
    start = time.perf_counter()
    from importlib import metadata

    seconds = {}
    entry_points = metadata.entry_points

    def timed(group: str) -> Iterator[Any]:
        began = time.perf_counter()
        yield from entry_points(group=group)
        seconds[group] = time.perf_counter() - began

    metadata.entry_points = timed  # type: ignore[assignment]
    import torch  # noqa: F401

    whole = time.perf_counter() - start
    print(json.dumps([whole, seconds["torch.backends"], "_profd_autoload" in sys.modules]))


if __name__ == "__main__":
    main()
