"""Recording PyTorch: operators, backward, record_function ranges, steps and collectives.

`profctl run` and `profctl env` do this with no change to the script. Importing this module does not
import PyTorch.
"""

import os
import sys
from typing import Literal

from profd import _profctl

__all__ = ["disable", "enable"]


def enable(*, shapes: bool = False, memory: bool = False) -> Literal["operators", "modules"]:
    """Record PyTorch in this process and in those that it starts, and say at what level.

    `shapes` adds each operator's input shapes, and `memory` each allocation of a tensor. Calling it
    again changes those. With a PyTorch that profd cannot read there are only modules, and a
    warning is logged.
    """
    try:
        from profd.torch import _collector, _steps
    except ModuleNotFoundError as error:
        raise _profctl.Error(f"{error}; profd.torch needs PyTorch: pip install torch") from error
    level = _collector.configure(shapes=shapes, memory=memory)
    _steps.begin_if_training()
    for sentence in _collector.missing.values():
        _profctl.warn(f"missing {sentence}")
    os.environ["PROFD_TORCH"] = ",".join(["on", *["shapes"] * shapes, *["memory"] * memory])
    # A spawned worker gets this path, and so the entry point, even where pip has not installed it.
    entry_point = f"{_profctl.PREFIX}/lib/profd/autoload"
    if entry_point not in sys.path:
        sys.path.append(entry_point)
    return level


def disable() -> None:
    """Record no more of PyTorch, until `enable`."""
    os.environ["PROFD_TORCH"] = "off"
    if collector := sys.modules.get("profd.torch._collector"):
        collector.switch_off()


def _enable_on_import(words: list[str]) -> None:
    """The entry point may be installed twice, and may run within `enable`'s own import."""
    if "profd.torch._collector" not in sys.modules:
        from profd.torch import _collector

        _collector.configure(shapes="shapes" in words, memory="memory" in words)
