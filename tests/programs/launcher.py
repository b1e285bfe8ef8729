"""Starts ranks as torchrun does: with a thread that watches them, each in a session of its own.

Usage: launcher.py COUNT COMMAND...
"""

import os
import subprocess
import sys
import threading


def main(count: int, command: list[str]) -> int:
    statuses: list[int] = []
    ranks = [
        subprocess.Popen(
            command,
            env={**os.environ, "RANK": str(rank), "WORLD_SIZE": str(count)},
            start_new_session=True,
        )
        for rank in range(count)
    ]
    watcher = threading.Thread(target=lambda: statuses.extend(rank.wait() for rank in ranks))
    watcher.start()
    watcher.join()
    return max(statuses, key=abs)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
