"""The collector's cache, and a job without a compiler."""

import json
import shutil

import pytest

ONE_OPERATOR = "import torch; torch.nn.Sequential(torch.nn.Linear(2, 2))(torch.ones(3, 2))"
MODULES = "SELECT name, depth FROM spans WHERE category = 'module' ORDER BY ts"


def use_compiler(job, body):
    """One that counts its runs."""
    path = job.folder / job.write(f"#!/bin/sh\necho run >> runs\n{body}\n", "compiler")
    path.chmod(0o755)
    job.env |= {"CXX": str(path), "PROFD_CACHE": str(job.folder / "cache")}
    return lambda: (job.folder / "runs").read_text().count("run")


@pytest.mark.slow
def test_eight_ranks_at_once_compile_once_and_a_broken_copy_is_replaced(job):
    runs = use_compiler(job, 'exec c++ "$@"')
    job.start_daemon()
    ranks = 'for rank in 0 1 2 3 4 5 6 7; do RANK=$rank "$0" -c "$1" & done; wait'
    job.profctl("run", "-s", "s", "sh", "-c", ranks, job.python, ONE_OPERATOR)
    recorded = "SELECT rank FROM spans JOIN processes USING (process_id) WHERE spans.name = "
    assert job.column(f"{recorded} 'aten::linear' ORDER BY 1") == list(range(8))
    assert runs() == 1
    (library,) = (job.folder / "cache").glob("*.so")
    library.write_text("damaged")
    job.record(ONE_OPERATOR, session="again")
    assert job.column(f"{recorded} 'aten::linear'", "again") == [None]
    assert runs() == 2


def test_without_a_compiler_there_are_modules_and_the_session_says_so(job):
    done = job.record(
        ONE_OPERATOR,
        flags=["--torch", "shapes", "-o", "trace.json"],
        env={"PATH": "/nowhere", "PROFD_CACHE": "empty"},
    )
    assert job.query(MODULES) == [("Sequential", 0), ("Linear", 1)]
    assert job.args("spans", "name = 'Linear'") == [{"shapes": "[[3,2]]"}]
    sentence = (
        "PyTorch's operators, so there are only its modules: "
        "no C++ compiler was found; install g++, or set CXX"
    )
    assert f"profctl: missing (collector): {sentence}\n" in done.stderr
    assert job.trace("trace.json")["profd"]["not_collected"] == [sentence]


def test_a_compiler_that_fails_is_tried_once_and_enable_points_to_its_log(job):
    runs = use_compiler(job, "echo 'no such luck'; exit 1")
    for _ in range(2):
        done = job.script("import profd; print(profd.torch.enable())")
        assert done.stdout == "modules\n"
        with open(done.stderr.split("; see ")[1].strip()) as log:
            assert "no such luck" in log.read()
    assert runs() == 1


@pytest.mark.slow
def test_an_image_can_be_given_every_part_ahead_of_time(job):
    made = job.run(job.python, "-m", "profd.torch").stdout.splitlines()
    assert [path.rsplit("/")[-1].split("-")[0] for path in made] == [
        "operators",
        "cpu_memory",
        "collectives",
        "cuda_memory",
    ]
    image = job.folder / "image"
    image.mkdir()
    for path in made:
        shutil.copy(path, image)
    code = "import profd, torch; from profd.torch._build import load; load('cuda_memory'); "
    code += "print(profd.torch.enable(memory=True))"
    without_compiler = {"PATH": "/nowhere", "PROFD_CACHE": str(image)}
    assert job.record(code, env=without_compiler).stdout == "operators\n"
    properties = json.loads(job.column("SELECT properties FROM processes")[0])
    assert set(properties) - {"packages"} == {"python", "torch", "cuda", "exit_status"}
    # A folder that anyone may write to could hold anyone's code.
    image.chmod(0o777)
    refused = job.script("import profd; print(profd.torch.enable())", env=without_compiler)
    assert refused.stdout == "modules\n"
