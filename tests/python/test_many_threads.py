"""What many threads cost must follow their events, and not their number times their events."""


def test_threads_that_ran_one_after_another_are_sent_in_few_batches(box):
    box.record(
        """
        import threading
        import profd

        THREADS = 500
        barrier, turn = threading.Barrier(THREADS), threading.Lock()

        def work():
            profd.instant("ready")
            barrier.wait()
            with turn:
                for _ in range(300):
                    with profd.span("work"):
                        pass

        threads = [threading.Thread(target=work) for _ in range(THREADS)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        profd.flush(300)
        """,
        env={"PROFD_BLOCK": "1"},
    )
    assert box.column("SELECT count(*) FROM spans WHERE name = 'work'") == [150_000]
    assert box.losses() == {}
    assert box.column("SELECT max(last_sequence) FROM main.sources")[0] < 500
