/* What a session's file needs of SQLite, and could lose without a sign. */
#include "schema/session/session_file.h"
#include "schema/writer/state.h"
#include "tests/support/floods.h"

#include <errno.h>
#include <fcntl.h>

SIMULATION_SUITE(session_file);

/* A lock that belongs to a descriptor conflicts even with those of its own process. */
static bool is_locked(int file)
{
    struct flock lock = {.l_type = F_WRLCK};
    cr_assert_eq(fcntl(file, F_OFD_GETLK, &lock), 0);
    return lock.l_type != F_UNLCK;
}

Test(session_file, looking_at_a_file_keeps_the_locks_that_the_process_has_on_it)
{
    simulation_start((struct retention){0}, SECOND);
    int file = open(SIMULATED, O_RDONLY | O_CLOEXEC);
    cr_assert(is_locked(file));
    struct failure failure;
    cr_assert_eq(session_file_identify(SIMULATED, &failure), SESSION_APPLICATION_ID);
    cr_assert(is_locked(file));
    close(file);
}

Test(session_file, a_huge_transaction_may_spill_to_the_log_under_a_new_budget)
{
    simulation_start((struct retention){.is_rolling = true, .max_size = 64 << 20}, SECOND);
    writer_set_retention(simulation.writer,
                         &(struct retention){.is_rolling = true, .max_size = 1 << 30});
    simulation_tick(NULL);
    int64_t pages = SQL_INT(&simulation.writer->sql, 0, "PRAGMA cache_spill");
    cr_assert(pages > 7000 && pages < 9000, "it spills after %" PRId64 " pages", pages);
}

Test(session_file, a_file_that_cannot_be_opened_is_reported_with_the_cause)
{
    CLEANUP(sql_close) struct sql sql;
    sql_init(&sql, NULL);
    session_file_connect(&sql, "absent/s.db", SQLITE_OPEN_READONLY);
    assert_contains(sql.failure.message, strerror(ENOENT));
}

Test(session_file, a_path_that_is_too_long_for_sqlite_is_said_to_be)
{
    const char *path = format("%0250d/%0250d/s.db", 1, 2);
    run_ok(WORDS("install", "-D", in_source("tests/data/format-1.db"), path));
    CLEANUP(sql_close) struct sql sql;
    cr_assert_lt(session_file_open(&sql, path, false), 0);
    assert_contains(sql.failure.message, "under 500 bytes");
    struct failure failure;
    cr_assert_eq(session_file_identify(path, &failure), SESSION_APPLICATION_ID);
}

Test(session_file, a_large_one_is_written_again_in_turns_between_commits)
{
    simulation_start((struct retention){.is_rolling = true, .max_size = 1 << 30}, SECOND);
    sql_script(&simulation.writer->sql,
               "CREATE TABLE ballast AS WITH RECURSIVE rows (n) AS (SELECT 1 UNION ALL"
               " SELECT n + 1 FROM rows WHERE n < 40) SELECT zeroblob(1000000) FROM rows");
    simulation.is_maintenance_off = true;
    flood_rate = 1000;
    unlink(SIMULATED);
    int turns = 0;
    for (; writer_status(simulation.writer).rewrite.count == 0; turns++) {
        cr_assert_lt(turns, 100);
        simulation_tick(flood_spans);
        writer_maintain(simulation.writer, 0);
    }
    cr_assert_gt(turns, 3);
    simulation_tick(flood_spans);
    assert_simulated("SELECT count(*) FROM spans", format("%d", 1000 * (turns + 1)));
    simulation_check();
}

Test(session_file, damage_that_keeps_it_from_being_written_again_is_reported)
{
    simulation_start((struct retention){0}, SECOND);
    flood_rate = 20000;
    simulation_run(10 * SECOND, flood_spans);
    sql_script(&simulation.writer->sql, "PRAGMA wal_checkpoint(TRUNCATE); PRAGMA shrink_memory");
    int file = open(SIMULATED, O_WRONLY | O_CLOEXEC);
    cr_assert_eq(pwrite(file, "damage", 6, MIB + 100), 6);
    unlink(SIMULATED "-wal");
    simulation_run(2 * SECOND, one_span);
    struct writer_status status = writer_status(simulation.writer);
    cr_assert(status.rewrite.is_damaged);
    assert_contains(status.rewrite.failure.message, "malformed");
    close(file);
}

Test(session_file, a_held_log_grows_past_its_limit_until_a_copy_fits_above_the_floor)
{
    simulation_start((struct retention){true, 0, 2 * MIB, DAY}, SECOND);
    writer_set_spare_disk(simulation.writer, (struct spare_disk){100 * KIB, 100 * MIB});
    CLEANUP(sql_close) struct sql reader;
    session_file_open(&reader, SIMULATED, false);
    sql_script(&reader, "BEGIN; SELECT * FROM meta");
    flood_rate = 1000;
    while (simulation.peak_bytes < (int64_t)(3 * MIB))
        simulation_tick(flood_spans);
    cr_assert(writer_status(simulation.writer).rewrite.lacks_room);
    writer_set_spare_disk(simulation.writer, (struct spare_disk){100 * MIB, 100 * MIB});
    simulation_tick(flood_spans);
    cr_assert_eq(writer_status(simulation.writer).rewrite.count, 1);
    cr_assert_eq(simulation.failed_commits, 0);
    simulation_check();
}
