"""profd.connect."""

import pytest

JOB = """
    import profd, sys
    with profd.span("outer"), profd.span(sys.argv[1]): profd.step()
"""
EVERY_TABLE = """
    for table in ("spans instants counters async_spans flows allocations kernels thread_births "
                  "op_stats steps processes threads modules errors losses meta "
                  "stack_samples").split():
        connection.execute(f"SELECT * FROM {table}").fetchall()
"""


@pytest.mark.parametrize("session", ["s", "odd ?#%20'.db", "plain.db"])
@pytest.mark.parametrize("setup", ["", "sys.modules['ctypes'] = types.ModuleType('ctypes')"])
def test_a_session_has_all_its_tables_and_cannot_be_changed(box, session, setup):
    box.record(JOB, "inner")
    box.profctl("save", "s", "-o", "odd ?#%20'.db")
    box.profctl("export", "s", "-o", "plain.db")
    done = box.script(
        f"""
    import profd, sqlite3, sys, types
    {setup}
    connection = profd.connect(sys.argv[1])
    {EVERY_TABLE}
    print(connection.execute("SELECT name FROM spans WHERE depth = ? AND category = 'python'", [1]).fetchall())
    try: connection.execute("DELETE FROM main.meta")
    except sqlite3.OperationalError as error: print(error)
    connection.close()
    print(sqlite3.connect(":memory:").execute("PRAGMA module_list").fetchall().count(("spans",)))
    """,  # noqa: E501
        session,
    )
    assert done.stdout == "[('inner',)]\nattempt to write a readonly database\n0\n"


def test_one_session_is_read_in_place_and_a_live_one_is_up_to_date(box):
    box.start_daemon()
    done = box.script("""
        import profd
        profd.start("s")
        with profd.span("now"):
            connection = profd.connect()
        print(connection.execute("SELECT count(*) FROM spans WHERE name = 'now'").fetchone()[0])
        print(connection.execute("PRAGMA database_list").fetchone()[2])
    """)
    assert done.stdout == f"1\n{box.folder}/sessions/s.db\n"


def test_several_sessions_are_one_database_in_which_no_ids_clash(box):
    for name in "ab":
        box.record(JOB, f"in {name}", session=name)
    done = box.script(f"""
    import profd
    connection = profd.connect("a", "b", "a")
    {EVERY_TABLE}
    print(connection.execute(
        "SELECT span.session, span.name, parent.name FROM spans span JOIN spans parent"
        " ON parent.id = span.parent_id JOIN processes ON processes.process_id = span.process_id"
        " WHERE span.category = 'python' ORDER BY 1").fetchall())
    """)
    assert done.stdout == "[('a', 'in a', 'outer'), ('b', 'in b', 'outer')]\n"


def test_a_half_read_cursor_costs_no_event_and_its_connection_does_not_go_stale_in_silence(box):
    box.start_daemon()
    done = box.script(
        """
    import os, profd, sqlite3

    def emit():
        for number in range(2000):
            with profd.span("work", number=number): pass
        assert profd.flush(60)
        return 2000

    profd.start("s", max_size="4M")
    emitted = emit()
    connection = profd.connect("s")
    cursor = connection.execute("SELECT name FROM spans WHERE name = 'work'")
    cursor.fetchone()
    first = os.stat("sessions/s.db")
    while os.path.samestat(first, os.stat("sessions/s.db")):
        emitted += emit()
    emitted += emit()
    print(1 + len(cursor.fetchall()))
    try: connection.execute("SELECT count(*) FROM spans")
    except sqlite3.OperationalError as error: print("profd.connect again" in str(error))
    stored = profd.connect("s").execute("SELECT count FROM op_stats WHERE name = 'work'")
    print(stored.fetchone()[0] - emitted)
    """
    )
    assert done.stdout.split() == ["2000", "True", "0"]
    assert not any(box.losses().values())
