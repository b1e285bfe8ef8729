"""Turn the CUDA activity of a PyTorch trace into a file for the `replay` of tests/gpu/host."""

import argparse
import gzip
import json
from decimal import Decimal
from pathlib import Path
from typing import Any

Event = dict[str, Any]

VERBS = {
    "cuda_runtime": "past_call",
    "cuda_driver": "past_call",
    "kernel": "past_kernel",
    "gpu_memcpy": "past_copy",
    "gpu_memset": "past_memset",
}
COPY_KINDS = {"HtoD": 1, "DtoH": 2, "DtoD": 8}


def details(event: Event) -> list[int | str]:
    args = event["args"]
    if VERBS[event["cat"]] == "past_call":
        return [event["tid"] % 2**32, event["name"]]
    place = [args["device"], args["stream"]]
    if event["cat"] == "kernel":
        resources = [args["registers per thread"], args["shared memory"]]
        return [*place, *args["grid"], *args["block"], *resources, event["name"]]
    if event["cat"] == "gpu_memcpy":
        return [*place, args["bytes"], COPY_KINDS[event["name"].split()[1]]]
    return [*place, args["bytes"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--kernels-only", action="store_true", help="with their launch calls")
    options = parser.parse_args()
    with gzip.open(options.trace) as file:
        events = json.load(file, parse_float=Decimal)["traceEvents"]
    events = sorted((e for e in events if e.get("cat") in VERBS), key=lambda e: e["ts"])
    if options.kernels_only:
        launched = {e["args"]["correlation"] for e in events if e["cat"] == "kernel"}
        events = [e for e in events if e["args"]["correlation"] in launched]
    with options.output.open("w") as output:
        for event in events:
            times = int((event["ts"] - events[0]["ts"]) * 1000), int(event["dur"] * 1000)
            words = VERBS[event["cat"]], *times, event["args"]["correlation"], *details(event)
            print(*words, file=output)


if __name__ == "__main__":
    main()
