/* A session carries on in a new file when a reader holds its log, or when its files are deleted. */
#include "tests/support/serial_job.h"
#include "tests/support/service.h"
#include "tests/support/status.h"

#include <sqlite3.h>

TestSuite(new_file, .init = sandbox_enter, .fini = small_disk_leave);

#define NEW_FILE "carries on in a new file"

static struct process start_job(const char *max_size)
{
    setenv("PROFD_BLOCK", "1", 1);
    if (max_size)
        profctl("start", "s", "--max-size", max_size);
    else
        profctl("start", "s");
    struct process job = serial_job_start(2, 0);
    puppet_do(&job, "emit 20000");
    serial_job_settle(&job);
    return job;
}

static int64_t first_int(sqlite3 *db, const char *query)
{
    sqlite3_stmt *row = NULL;
    cr_assert_eq(sqlite3_prepare_v2(db, query, -1, &row, NULL), SQLITE_OK, "%s",
                 sqlite3_errmsg(db));
    cr_assert_eq(sqlite3_step(row), SQLITE_ROW, "%s", sqlite3_errmsg(db));
    int64_t value = sqlite3_column_int64(row, 0);
    sqlite3_finalize(row);
    return value;
}

/* As a stock SQLite does, which may write. */
static sqlite3 *begin_reading(void)
{
    sqlite3 *db = NULL;
    cr_assert_eq(sqlite3_open("sessions/s.db", &db), SQLITE_OK);
    sqlite3_busy_timeout(db, 60000);
    cr_assert_eq(sqlite3_exec(db, "BEGIN; SELECT * FROM meta", NULL, NULL, NULL), SQLITE_OK);
    return db;
}

static void emit(struct process *job)
{
    puppet_do(job, "emit 3000");
    puppet_do(job, "flush 60000");
}

static void emit_until_new_files(struct process *job, size_t count)
{
    wait_until((emit(job), count_occurrences(daemon_log(), NEW_FILE) >= count));
}

static void assert_nothing_is_lost(struct process *job)
{
    int64_t emitted = puppet_do(job, "emit 100");
    cr_assert_str_empty(status_error("s"));
    puppet_finish(job);
    profctl("stop");
    assert_query("SELECT count(*) FROM losses WHERE reason NOT IN ('thinned', 'outline_only')",
                 "0");
    assert_query("SELECT count(*) + (SELECT total(events) FROM losses) FROM spans"
                 " WHERE name = 'work'",
                 format("%" PRId64 ".0", emitted));
    assert_query("PRAGMA integrity_check", "ok");
    cr_assert_eq(count_files("sessions/s.db*"), 1);
}

Test(new_file, readers_that_hold_transactions_cost_nothing_and_keep_their_view)
{
    daemon_start();
    struct process job = start_job("2M");
    const char *count = "SELECT sum(events) FROM chunks";
    sqlite3 *first = begin_reading();
    int64_t events = first_int(first, count);
    emit_until_new_files(&job, 1);
    sqlite3 *second = begin_reading();
    emit_until_new_files(&job, 2);
    assert_contains(daemon_log(), "a reader is holding a transaction");
    cr_assert_leq(bytes_on_disk("s"), 2 * MIB * 11 / 10);
    cr_assert_eq(first_int(first, count), events);
    cr_assert_eq(sqlite3_exec(first, "COMMIT", NULL, NULL, NULL), SQLITE_OK);
    cr_assert_eq(first_int(first, "SELECT count(*) FROM losses WHERE reason = 'replaced'"), 1);
    sqlite3_close(first);
    emit(&job);
    assert_nothing_is_lost(&job);
    sqlite3_close(second);
    assert_query("PRAGMA integrity_check", "ok");
}

Test(new_file, a_query_whose_output_nobody_reads_costs_nothing)
{
    daemon_start();
    struct process job = start_job("8M");
    const char *script =
        "\"$0\" query -s s --format csv 'SELECT * FROM spans' |"
        " (read heading; touch stalled; until [ -e go ]; do sleep 0.1; done; wc -l)";
    struct process query = process_start(WORDS("sh", "-c", script, built("bin/profctl")));
    wait_until(access("stalled", F_OK) == 0);
    emit_until_new_files(&job, 1);
    assert_nothing_is_lost(&job);
    run_ok(WORDS("touch", "go"));
    cr_assert_str_eq(process_finish(&query).output, "40002\n");
}

static void check_deleting(const char *command, const char *message)
{
    daemon_start();
    struct process job = start_job(NULL);
    run_ok(WORDS("sh", "-c", command));
    wait_until(strstr(daemon_log(), NEW_FILE));
    assert_contains(daemon_log(), message);
    assert_contains(profctl("status").errors, message);
    emit(&job);
    assert_nothing_is_lost(&job);
}

Test(new_file, a_deleted_file_is_written_again)
{
    check_deleting("rm sessions/s.db", "its file was deleted");
}

Test(new_file, a_deleted_log_is_written_again)
{
    check_deleting("rm sessions/s.db-wal", "log was deleted");
}

Test(new_file, a_deleted_index_of_the_log_is_written_again)
{
    check_deleting("rm sessions/s.db-shm", "log was deleted");
}

Test(new_file, a_deleted_folder_is_made_again)
{
    check_deleting("mv sessions gone && rm -r gone", "its file was deleted");
    cr_assert_neq(run(WORDS("flock", "-n", "sessions/profd.lock", "true")).status, 0);
}

Test(new_file, a_file_that_was_moved_away_is_whole_up_to_then)
{
    check_deleting("mv sessions/s.db moved.db", "deleted or moved");
    assert_query_in("./moved.db", "SELECT count(*) FROM spans WHERE name = 'work'", "40000");
}

Test(new_file, a_file_that_was_put_in_its_place_is_kept)
{
    daemon_start();
    struct process job = start_job(NULL);
    run_ok(WORDS("sh", "-c", "echo precious > other && mv other sessions/s.db"));
    wait_until(strstr(daemon_log(), NEW_FILE));
    cr_assert_str_eq(run_ok(WORDS("cat", "sessions/s.db.displaced")).output, "precious\n");
    unlink("sessions/s.db.displaced");
    assert_nothing_is_lost(&job);
}

Test(new_file, a_session_that_is_deleted_just_before_the_daemon_stops_is_kept)
{
    daemon_start();
    struct process job = start_job(NULL);
    process_freeze(&daemon_process);
    run_ok(WORDS("sh", "-c", "rm sessions/s.db*"));
    kill(daemon_process.pid, SIGTERM);
    kill(daemon_process.pid, SIGCONT);
    daemon_stop();
    assert_query_in("sessions/s.db", "SELECT count(*) FROM spans WHERE name = 'work'", "40000");
    puppet_finish(&job);
}

Test(new_file, a_file_that_is_emptied_is_counted_as_lost_and_recording_goes_on)
{
    daemon_start_service(RECENT_CONFIG);
    struct process job = start_job(NULL);
    run_ok(WORDS("truncate", "-s", "0", "sessions/s.db", "sessions/recent.db"));
    wait_until(count_occurrences(daemon_log(), NEW_FILE) == 2);
    assert_contains(profctl("status").errors, "was cut short");
    int64_t emitted = puppet_do(&job, "emit 100");
    puppet_finish(&job);
    for (const char *const *session = WORDS("s", "recent"); *session; session++) {
        assert_query_in(*session, "SELECT reason, events FROM losses",
                        format("file_damaged,%" PRId64, emitted - 200));
        assert_query_in(*session, "SELECT count(*) FROM spans", "202");
        cr_assert_eq(status_number(*session, "lost"), emitted - 200);
    }
}

static int64_t lost_by(const char *command)
{
    return strtoll(column_of(profctl_json(command), "lost"), NULL, 10);
}

static void run_in_stock_sqlite(const char *script)
{
    sqlite3 *db = begin_reading();
    cr_assert_eq(sqlite3_exec(db, format("COMMIT; %s", script), NULL, NULL, NULL), SQLITE_OK, "%s",
                 sqlite3_errmsg(db));
    sqlite3_close(db);
}

Test(new_file, a_file_that_is_cut_short_is_kept_and_every_command_counts_the_loss)
{
    daemon_start_service("[recent]\nenabled = no\n[sampling]\nperiod = 0\n");
    struct process job = start_job(NULL);
    run_in_stock_sqlite("PRAGMA wal_checkpoint(FULL)");
    emit(&job);
    run_ok(WORDS("truncate", "-s", "8192", "sessions/s.db"));
    wait_until(status_number("s", "lost") > 40000);
    cr_assert_eq(count_files("sessions/s.damaged"), 1);
    int64_t lost = status_number("s", "lost");
    cr_assert_eq(lost_by("list"), lost);
    cr_assert_eq(lost_by("jobs"), lost);
    puppet_finish(&job);
}

Test(new_file, a_log_that_is_emptied_under_a_busy_job_is_counted_as_lost)
{
    daemon_start();
    struct process job = start_job(NULL);
    run_ok(WORDS("truncate", "-s", "0", "sessions/s.db-wal"));
    emit_until_new_files(&job, 1);
    puppet_finish(&job);
    profctl("stop");
    assert_query("SELECT events > 40000 FROM losses WHERE reason = 'file_damaged'", "1");
    assert_query("PRAGMA integrity_check", "ok");
}

Test(new_file, a_log_that_is_emptied_just_before_the_stop_is_too)
{
    daemon_start();
    struct process job = start_job(NULL);
    puppet_finish(&job);
    run_ok(WORDS("truncate", "-s", "0", "sessions/s.db-wal"));
    assert_contains(profctl("stop").errors, "file_damaged");
    assert_query("SELECT value FROM meta WHERE key = 'state'", "stopped");
    assert_query("SELECT events > 40000 FROM losses WHERE reason = 'file_damaged'", "1");
}

Test(new_file, a_vacuum_or_checkpoint_by_another_program_is_no_damage)
{
    daemon_start();
    struct process job = start_job(NULL);
    run_in_stock_sqlite("CREATE TABLE own AS SELECT zeroblob(1e6); PRAGMA wal_checkpoint(FULL)");
    emit(&job);
    run_in_stock_sqlite("DROP TABLE own; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
    emit(&job);
    assert_nothing_is_lost(&job);
}

/* ---- When the disk has no room for it ---- */

Test(new_file, without_room_every_command_shows_the_same_loss)
{
    small_disk_mount("sessions", 16 * MIB);
    daemon_start_service("[recent]\nenabled = no\n[sampling]\nperiod = 0\n[disk]\nmin_free = 0\n");
    struct process job = start_job("2M");
    sqlite3 *reader = begin_reading();
    small_disk_fill();
    wait_until((emit(&job), status_number("s", "lost") > 20000));
    int64_t lost = status_number("s", "lost");
    cr_assert_eq(lost_by("list"), lost);
    cr_assert_eq(lost_by("jobs"), lost);
    cr_assert_eq(lost_by("show"), lost);
    small_disk_free();
    wait_until(status_error("s")[0] == '\0');
    assert_query("SELECT sum(events) FROM losses WHERE reason NOT IN ('thinned', 'outline_only')",
                 format("%" PRId64, lost));
    sqlite3_close(reader);
    daemon_kill();
    daemon_start();
    cr_assert_eq(status_number("s", "lost"), lost);
    puppet_finish(&job);
}

static int64_t emit_noise(struct process *job)
{
    trainee_do(job, "noise 20000");
    return 20000;
}

Test(new_file, recent_shrinks_until_its_copy_fits, SLOW)
{
    small_disk_mount("sessions", 12 * MIB);
    setenv("PROFD_BLOCK", "1", 1);
    daemon_start_service(RECENT_CONFIG);
    struct process job = trainee_start("j");
    int64_t emitted = strtoll(query_in("recent", "SELECT count(*) FROM spans"), NULL, 10);
    while (query_in("recent", "SELECT page_count * 4096 > 6e6 FROM pragma_page_count")[0] != '1' &&
           emitted < 2000000)
        emitted += emit_noise(&job);
    unlink("sessions/recent.db");
    wait_until(strstr(daemon_log(), NEW_FILE));
    assert_query_in("recent", "SELECT total(events) > 0 FROM losses WHERE reason = 'thinned'", "1");
    emitted += emit_noise(&job);
    assert_query_in("recent",
                    "SELECT count(*) + (SELECT total(events) FROM losses WHERE reason IN"
                    " ('thinned', 'outline_only')) FROM spans",
                    format("%" PRId64 ".0", emitted));
    puppet_finish(&job);
}
