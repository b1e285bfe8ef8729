/* An export that is killed or runs out of room leaves no partial file. */
#include "tests/support/faults.h"
#include "tests/support/serial_job.h"

#include <sys/stat.h>

TestSuite(fault_export, .init = sandbox_enter_with_daemon, .fini = small_disk_leave);

static const char *const files[] = {"out/trace.json", "out/trace.json.gz", "out/plain.db"};

static void record_spans(void)
{
    setenv("PROFD_BLOCK", "1", 1);
    profctl("start", "s");
    struct process job = serial_job_start(2, 0);
    puppet_do(&job, "emit 15000");
    puppet_finish(&job);
    profctl("stop");
}

static void assert_folder_holds(const char *expected)
{
    const char *listing = run_ok(WORDS("ls", "-A", "out")).output;
    cr_assert_str_eq(listing, expected, "the folder holds: %s", listing);
}

static void kill_export_midway(const char *file, int signal_number)
{
    struct faults *faults = shim_begin();
    faults->first_stalled_write = 2;
    struct process export = process_start(PROFCTL("export", "s", "-o", file));
    shim_end();
    wait_until(faults->writes >= faults->first_stalled_write);
    kill(export.pid, signal_number);
    cr_assert_eq(process_finish(&export).status, 128 + signal_number);
}

static void check_killed_exports(int signal_number)
{
    record_spans();
    mkdir("out", 0700);
    for (size_t index = 0; index < COUNT_OF(files); index++) {
        kill_export_midway(files[index], signal_number);
        assert_folder_holds("");
        write_file(files[index], "old", 3);
        kill_export_midway(files[index], signal_number);
        cr_assert_str_eq(read_file(files[index], NULL), "old");
        unlink(files[index]);
        assert_folder_holds("");
    }
}

Test(fault_export, sigkill_leaves_the_folder_as_it_was)
{
    check_killed_exports(SIGKILL);
}

Test(fault_export, sigterm_leaves_the_folder_as_it_was)
{
    check_killed_exports(SIGTERM);
}

Test(fault_export, a_session_that_takes_the_name_meanwhile_is_not_replaced)
{
    record_spans();
    mkdir("out", 0700);
    struct faults *faults = shim_begin();
    faults->first_stalled_write = 2;
    struct process export = process_start(PROFCTL("export", "s", "-o", "out/one.db"));
    shim_end();
    wait_until(faults->writes >= faults->first_stalled_write);
    profctl("save", "s", "-o", "out/one.db");
    faults->first_stalled_write = 0;
    struct outcome outcome = process_finish(&export);
    cr_assert_eq(outcome.status, 1);
    cr_assert(strstr(outcome.errors, "is a session"), "%s", outcome.errors);
    assert_folder_holds("one.db\n");
    assert_query_in("out/one.db", "SELECT value FROM meta WHERE key = 'saved_from'", "s");
}

Test(fault_export, a_disk_that_fills_is_named_and_left_as_it_was)
{
    small_disk_mount("out", 64 * KIB);
    record_spans();
    for (size_t index = 0; index < COUNT_OF(files); index++) {
        struct outcome outcome = run(PROFCTL("export", "s", "-o", files[index]));
        cr_assert_eq(outcome.status, 1, "%s", outcome.errors);
        cr_assert(strstr(outcome.errors, "No space left") || strstr(outcome.errors, "disk is full"),
                  "%s", outcome.errors);
        assert_folder_holds("");
    }
}
