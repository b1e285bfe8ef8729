"""A sampled training loop with made-up times, and the stacks that such a one has."""

import random

from sessions import MS, SECOND

LIBRARY = "/env/lib/python3.12"
TORCH = f"{LIBRARY}/site-packages/torch"
MAIN = "<module> /job/train.py:90"
FORWARD = f"Module._call_impl {TORCH}/nn/modules/module.py:1", "Net.forward /job/net.py:7"
BACKWARD = (f"Tensor.backward {TORCH}/_tensor.py:1",)
LOADER = (f"_BaseDataLoaderIter.__next__ {TORCH}/utils/data/dataloader.py:1",)
WORKERS = *LOADER, f"_MultiProcessingDataLoaderIter._get_data {TORCH}/utils/data/dataloader.py:2"
IN_WORKER = (f"BaseProcess._bootstrap {LIBRARY}/multiprocessing/process.py:1",)
TORCH_SAVE = (f"save {TORCH}/serialization.py:1",)
ASLEEP = {"state": "blocked", "call": "clock_nanosleep"}
WAITING = {"state": "blocked", "call": "futex"}


def line(number):
    return MAIN, f"fit /job/train.py:{number}"


def spend(thread, dur, *frames, **details):
    """From the loop's line 30."""
    return thread.stack_is(*line(30), *frames, **details).wait(dur) if dur else thread


def train(job, extra=lambda step: None, steps=80, seed=1):
    """Steps of about 12 ms, each followed by `extra(step)`, as 20 samples a second see them."""
    draw, since = random.Random(seed), job.now
    job.stack_is(MAIN, "_find_and_load <frozen importlib._bootstrap>:1").wait(SECOND)
    for step in range(steps):
        job.step(step).stack_is(*line(20), *FORWARD).wait(4 * MS + draw.randrange(MS))
        job.stack_is(*line(21), *BACKWARD).wait(7 * MS + draw.randrange(MS))
        extra(step)
    return job.step_end().sampled(since, draw)
