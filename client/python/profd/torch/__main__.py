"""`python -m profd.torch` compiles the collector ahead of time, for an image with no compiler."""

import sys

import torch

from profd.torch import _build


def main() -> int:
    parts = ["operators", "cpu_memory"]
    parts += ["collectives"] if torch.distributed.is_available() else []
    parts += ["cuda_memory"] if torch.version.cuda else []
    status = 0
    for part in parts:
        try:
            print(_build.library_path(part, retry=True))
        except _build.BuildError as error:
            print(f"profd: {part}: {error}", file=sys.stderr)
            status = 1
    return status


sys.exit(main())
