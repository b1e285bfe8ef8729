"""The doctor on real PyTorch: a slow DataLoader, and two ranks over gloo."""

import json
import signal
import subprocess

import pytest


@pytest.fixture
def torch_box(box):
    box.python = box.source / "build/tools/frameworks/bin/python"
    box.env |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return box


def findings(box, kind, *window):
    output = box.profctl("doctor", "s", *window, "--format", "json").stdout
    return [finding for finding in json.loads(output) if finding["kind"] == kind]


@pytest.mark.slow
def test_a_slow_data_loader_and_then_one_that_keeps_ahead(torch_box):
    torch_box.record("""
        import time, torch
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 40
            def __getitem__(self, index):
                time.sleep(0.1 if index < 20 else 0)
                return torch.ones(4)
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters())
        for step, batch in enumerate(torch.utils.data.DataLoader(Data(), num_workers=1)):
            model(batch).sum().backward()
            time.sleep(0 if step < 20 else 0.15)
            optimizer.step()
    """)
    (finding,) = findings(torch_box, "input_bound", "--steps", "0..19")
    assert "_MultiProcessingDataLoaderIter" in finding["evidence"]["span"]
    assert findings(torch_box, "input_bound", "--steps", "22..38") == []


def test_a_straggler_that_then_never_enters_the_collective(torch_box):
    box = torch_box
    script = box.write("""
        import os, time, torch, torch.distributed as dist
        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(41):
            loss = model(torch.ones(4)).sum()
            with torch.profiler.record_function("augment"):
                time.sleep(0.08 if rank == (step % 2 if step < 20 else 1) else 0)
            if (rank, step) == (1, 40):
                with torch.profiler.record_function("write log"):
                    time.sleep(900)
            loss.backward()
            optimizer.step()
    """)
    box.start_daemon()
    box.profctl("start", "s")
    command = ["sh", "-c", f'eval "$({box.programs}/profctl env)"; exec {box.python} {script}']
    ranks = [
        subprocess.Popen(
            command,
            cwd=box.folder,
            env=box.env | {"RANK": rank, "PROFD_JOB": "job"},
            stderr=subprocess.DEVNULL,
        )
        for rank in "01"
    ]

    def check_hang():
        (finding,) = findings(box, "hang")
        assert finding["evidence"]["span"] == "gloo:all_reduce"
        assert "rank 1 never entered the collective, and is in 'write log'" in finding["summary"]
        assert finding["fatal"]

    try:
        stuck = "SELECT 1 FROM spans WHERE name = 'write log' AND dur > 4e9"
        while not box.query(stuck) or not findings(box, "hang"):
            with pytest.raises(subprocess.TimeoutExpired):
                ranks[1].wait(0.5)
        check_hang()
        # The other rank then fails in its collective, which closes the span.
        ranks[1].send_signal(signal.SIGKILL)
        ranks[0].wait(120)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
    box.profctl("stop", "s")
    check_hang()
    (finding,) = findings(box, "straggler", "--steps", "20..39")
    assert finding["evidence"]["rank"] == 1
    assert "'augment'" in finding["summary"]
    assert findings(box, "straggler", "--steps", "2..19") == []
    assert findings(box, "hang", "--steps", "2..19") == []
