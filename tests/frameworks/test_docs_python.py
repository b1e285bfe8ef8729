"""The examples that need PyTorch, MXNet, pandas, pyarrow or HolisticTraceAnalysis."""

import sys

import pytest
from doc_examples import blocks, move_in, run_shell, shell_examples

# A word of an example, and the environment under build/tools that has what it needs.
ENVIRONMENTS = {"hta.": "hta", "parquet": "parquet", "mxnet": "mxnet", "pandas": "hta"}

EXAMPLES = [*(each for each in shell_examples() if each.needs_python()), *blocks("python")]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.place)
def test_it_runs(box, prepared, example):
    name = next((name for word, name in ENVIRONMENTS.items() if word in example.text), "frameworks")
    if name == "mxnet" and sys.version_info >= (3, 12):
        pytest.skip("the NumPy that MXNet needs does not run on a Python after 3.11")
    box.python = box.source / "build/tools" / name / "bin/python"
    box.env |= {"PATH": f"{box.python.parent}:{box.env['PATH']}", "OMP_NUM_THREADS": "1"}
    move_in(box, prepared)
    if example.language == "python":
        box.start_daemon("--service")
        assert "Traceback" not in box.script(example.text).stderr
    else:
        run_shell(box, example)
