"""`python -m profd.torch` says whether this PyTorch passes the self-test, and fails if not."""

import sys

import torch

from profd.torch import _parts


def main() -> int:
    status = 0
    parts = ["operators", "shapes", "losses", "cpu_memory"]
    parts += ["collectives"] if torch.distributed.is_available() else []
    for part in parts:
        try:
            _parts.require(part)
            print(f"{part}: works with PyTorch {torch.__version__}")
        except _parts.UnavailableError as error:
            print(f"profd: {part}: {error}", file=sys.stderr)
            status = 1
    return status


sys.exit(main())
