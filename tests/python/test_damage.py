"""Damage to a session's file is an error, and never another export."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

JOB = """
    import profd, random, threading
    def work():
        for step in range(300):
            with profd.span(f"name {step}", text=random.randbytes(20).hex()):
                profd.counter("loss", step)
    for step in range(40):
        profd.step(step)
        with profd.span("step"): pass
    threading.Thread(target=work).start()
    work()
    profd.error("it failed")
"""


def export(box, data, *others):
    (box.folder / "x.db").write_bytes(data)
    return box.profctl("export", "x.db", *others, "-o", "-", status=None)


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


def count_noticed(box, data, variants, *others):
    whole = export(box, data, *others)
    assert whole.returncode == 0, whole.stderr
    noticed = 0
    for label, variant in variants:
        done = export(box, variant, *others)
        assert done.returncode == 1 or (done.returncode, done.stdout) == (0, whole.stdout), label
        noticed += done.returncode
    return noticed


def seeded_flips(data, count):
    """Most of a small file is unused zeros, so half are of the other bytes."""
    chooser = random.Random(12)
    used = [place for place, byte in enumerate(data) if byte]
    places = chooser.sample(used, count // 2) + chooser.sample(range(len(data)), count // 2)
    return ((place, flipped(data, 8 * place + chooser.randrange(8))) for place in places)


def made_by(box, maker):
    if maker == "trigger":
        box.start_daemon("--config", box.folder / box.write("[triggers]\nafter = 10ms\n", "conf"))
    box.record(JOB)
    if maker == "trigger":
        box.wait_until(lambda: list(box.folder.glob("sessions/trigger-*.db")))
        return next(box.folder.glob("sessions/trigger-*.db")).read_bytes()
    if maker == "save":
        box.profctl("save", "s", "-o", "made.db")
    if maker == "import":
        box.profctl("export", "s", "-o", "made.json")
        box.profctl("import", "made.json", "-o", "made.db")
    return (box.folder / ("sessions/s.db" if maker == "run" else "made.db")).read_bytes()


@pytest.mark.parametrize(
    ("maker", "count"), [("run", 400), ("save", 80), ("import", 80), ("trigger", 80)]
)
def test_no_flipped_bit_changes_the_export(box, maker, count):
    data = made_by(box, maker)
    assert count_noticed(box, data, seeded_flips(data, count)) > count / 4


@pytest.mark.slow
def test_nor_one_in_the_header(box):
    data = made_by(box, "run")
    bits = range(16 * 8, 100 * 8)
    assert count_noticed(box, data, ((bit, flipped(data, bit)) for bit in bits)) == len(bits)


def test_nor_one_in_one_of_many_sessions(box):
    data = made_by(box, "run")
    box.record(JOB, session="other")
    assert count_noticed(box, data, seeded_flips(data, 80), "sessions/other.db") > 20


def test_nor_zeros_a_misplaced_page_or_a_cut(box):
    data = made_by(box, "run")
    variants = [("cut", data[:-100])]
    for end in range(8192, len(data) + 1, 4096):
        variants.append((f"zeros to {end}", data[: end - 64] + bytes(64) + data[end:]))
        before = data[end - 8192 : end - 4096]
        variants.append((f"page to {end}", data[: end - 4096] + before + data[end:]))
    assert count_noticed(box, data, variants) > len(variants) / 4


def damage_a_name(box):
    data = made_by(box, "run")
    (box.folder / "x.db").write_bytes(data.replace(b"name 123", b"name 923"))


def test_the_extension_notices_it(box):
    damage_a_name(box)
    script = """
        import profd
        db = profd.connect("x.db")
        db.execute("PRAGMA mmap_size = 100000000")
        print(db.execute("SELECT max(name) FROM spans").fetchall())
    """
    assert "damaged" in box.script(script, status=1).stderr
    shell = box.profctl("shell", "x.db", input="SELECT max(name) FROM names;", status=1)
    assert "malformed" in shell.stderr


def test_a_copy_is_not_made_of_it(box):
    damage_a_name(box)
    assert "is damaged" in box.profctl("save", "x.db", "-o", "copy.db", status=1).stderr


def test_among_many_it_can_be_skipped_and_is_then_a_loss(box):
    damage_a_name(box)
    box.record(JOB, session="other")
    box.profctl("export", "x.db", "other", "--skip-unreadable", "-o", "t.json")
    assert "unreadable" in [gap["reason"] for gap in box.trace("t.json")["profd"]["missing"]]


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE processes SET job = 'edited'",
        "CREATE INDEX mine ON names (category)",
        "VACUUM",
        "PRAGMA journal_mode = WAL; UPDATE processes SET job = 'edited'",
        ".backup copy.db",
    ],
)
def test_an_edit_on_purpose_is_no_damage(box, edit):
    box.record(JOB)
    spans = box.query("SELECT name, dur FROM spans")
    shutil.copy(box.folder / "sessions/s.db", box.folder / "x.db")
    box.run("sqlite3", "x.db", edit)
    assert (
        box.query("SELECT name, dur FROM spans", "copy.db" if "copy" in edit else "x.db") == spans
    )


def restart_and_add_to_recent(box):
    box.start_daemon("--service")
    box.script(JOB + "    profd.flush()")
    assert not (box.folder / "sessions/recent.damaged").exists()


def count_steps(box):
    return box.column("SELECT count(*) FROM spans WHERE name = 'step'", "recent")[0]


def test_recent_is_carried_on_after_a_stock_checkpoint_and_an_edit(box):
    restart_and_add_to_recent(box)
    box.daemon.kill()
    box.daemon.wait()
    box.run("sqlite3", "sessions/recent.db", "PRAGMA wal_checkpoint(TRUNCATE)")
    restart_and_add_to_recent(box)
    box.stop_daemons()
    data = (box.folder / "sessions/recent.db").read_bytes()
    assert export(box, data.replace(b"name 123", b"name 923")).returncode == 1
    box.run("sqlite3", "sessions/recent.db", "UPDATE readme SET topic = 'edited'")
    for _ in range(2):
        restart_and_add_to_recent(box)
        box.stop_daemons()
    box.start_daemon("--service")
    assert count_steps(box) == 4 * 40
    assert set(box.column("SELECT topic FROM readme", "recent")) == {"edited"}


def test_recent_of_format_1_is_carried_on(box):
    (box.folder / "sessions").mkdir(mode=0o700)
    shutil.copy(box.source / "tests/data/format-1.db", box.folder / "sessions/recent.db")
    box.run("sqlite3", "sessions/recent.db", "DELETE FROM meta WHERE key GLOB 'filter_*'")
    restart_and_add_to_recent(box)
    assert count_steps(box) == 40
    box.stop_daemons()
    with closing(sqlite3.connect(box.folder / "sessions/recent.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
