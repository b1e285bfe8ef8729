"""A job's output and exit status are the same with and without profd, whatever inspects it."""

import re
import shutil
from pathlib import Path

import pytest

TOOLS = "first_optimizer torch_profiler c_profile debugger copies compiler workers process_group"


def outcome(done):
    """Without profctl's own lines, and the times and pids in PyTorch's log."""
    messages = re.sub(r"(?m)^profctl: .*\n", "", done.stderr)
    messages = re.sub(
        r"\d\d:\d\d:\d\d(\.\d+)?( \d+(:\d+)?)?|(?<=[WT])\d{4}|-\d\d-\d\d", "", messages
    )
    return done.returncode, done.stdout.splitlines(), messages.splitlines()


def compare(job, only_modules, *words, steps, flags=()):
    """Gives the run without profd."""
    shutil.copy(Path(__file__).parent / "inspected.py", job.folder)
    job.env["PYTHONHASHSEED"] = "0"
    plain = job.run(job.python, *words, status=None)
    job.start_daemon()
    # Each span shows that its mode has recorded.
    for index, (span, env) in enumerate({"Linear": only_modules, "aten::linear": {}}.items()):
        session = f"s{index}"
        command = ("run", "-s", session, *flags, "--", job.python, *words)
        assert outcome(job.profctl(*command, env=env, status=None)) == outcome(plain)
        assert job.column("SELECT count(*) FROM steps WHERE NOT open", session) == [steps]
        assert span in job.column("SELECT name FROM op_stats", session)
    return plain


@pytest.mark.slow
def test_profilers_pdb_copies_the_compiler_workers_and_a_failure(job, only_modules):
    plain = compare(job, only_modules, "inspected.py", *TOOLS.split(), "failure", steps=46)
    assert plain.returncode == 1 and plain.stderr.endswith("ValueError: from a forward pass\n")
    assert "_optimizer_step_code" in plain.stdout and "inspected.py:" in plain.stderr
    assert job.column("SELECT message FROM errors", "s1") == ["ValueError: from a forward pass"]
    assert job.column("SELECT count(DISTINCT pid) FROM spans WHERE name = 'aten::eye'", "s1") == [2]


@pytest.mark.slow
def test_coverage_of_a_job_whose_first_optimizer_is_made_in_compiled_code(bare_job, only_modules):
    """Here profd is not among the job's packages, which coverage would pass over."""
    script = """
        import coverage
        measure = coverage.Coverage(data_file=None, branch=True, omit=["site/*"])
        with measure.collect():
            import inspected
            inspected.first_optimizer_in_compiled_code()
            inspected.train(*inspected.make())
        measure.report(show_missing=True)
    """
    plain = compare(
        bare_job, only_modules, bare_job.write(script), steps=1, flags=("--torch", "shapes,memory")
    )
    assert plain.returncode == 0 and "inspected.py" in plain.stdout
