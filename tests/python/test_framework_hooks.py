"""What the hooks of training frameworks stand on."""

import pytest


def test_a_module_that_is_being_imported_is_followed_once_it_is_whole(box):
    module = """
        from profd._imports import when_imported
        when_imported("trainer", lambda module: print(module.LAST))
        LAST = "whole"
    """
    box.write(module, "trainer.py")
    done = box.script("""
        import importlib.machinery, trainer
        print(type(trainer.__spec__) is importlib.machinery.ModuleSpec)
    """)
    assert done.stdout == "whole\nTrue\n"


@pytest.mark.slow
def test_an_evaluation_between_steps_fires_no_trigger_until_it_stands_still(box):
    config = "[disk]\nmin_free = 0\n[triggers]\nafter = 10ms\nstall = 2s\n"
    box.start_daemon("--config", box.folder / box.write(config, "conf"))
    box.script("""
        import glob, time, profd
        for number in range(10):
            profd._native.begin_step(number); profd._native.end_step(False)
        with profd.span("evaluation", "phase"):
            for _ in range(40):
                with profd.span("batch"): time.sleep(0.1)
            profd.instant("evaluated")
            deadline = time.monotonic() + 60
            while not glob.glob("sessions/trigger-*.db") and time.monotonic() < deadline:
                time.sleep(0.05)
    """)
    (saved,) = map(str, box.folder.glob("sessions/trigger-*.db"))
    assert box.column("SELECT value FROM meta WHERE key = 'trigger'", saved) == ["stall"]
    assert box.column("SELECT name FROM instants", saved) == ["evaluated"]
