"""The keywords of `set_config`, with MXNet's defaults."""

import dataclasses
import math
import os
from typing import Any

from profd.mxnet._engine import mxnet

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


@dataclasses.dataclass
class Config:
    filename: str = "profile.json"
    profile_all: bool = False
    profile_symbolic: bool = True
    profile_imperative: bool = True
    profile_memory: bool = True
    profile_api: bool = True
    continuous_dump: bool = True
    dump_period: float = 1.0
    aggregate_stats: bool = False

    def kinds(self) -> dict[str, bool]:
        return {key: value for key, value in vars(self).items() if key.startswith("profile_")}


def _convert(key: str, value: object) -> Any:
    if key == "filename":
        return str(value)
    if key == "dump_period":
        try:
            return float(str(value))
        except ValueError:
            raise mxnet.MXNetError(f"dump_period={value!r} must be a number of seconds") from None
    if str(value).lower() not in _TRUTHS:
        raise mxnet.MXNetError(f"{key}={value!r} must be True or False")
    return _TRUTHS[str(value).lower()]


def parse(keywords: dict[str, object]) -> Config:
    known = vars(Config())
    if unknown := keywords.keys() - known.keys():
        raise mxnet.MXNetError(f"{min(unknown)!r} is not one of {', '.join(known)}")
    config = Config(**{key: _convert(key, value) for key, value in keywords.items()})
    if config.continuous_dump and not 0 < config.dump_period < math.inf:
        raise mxnet.MXNetError("dump_period must be above 0, or continuous_dump must be False")
    config.filename = os.path.abspath(config.filename)
    return config
