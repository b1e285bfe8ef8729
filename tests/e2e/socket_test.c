/* The daemon's socket or its lock files are deleted or replaced under it. */
#include "tests/support/service.h"

#include <sys/stat.h>

FOLDER_SUITE(socket);

static void start_in_a_folder(void)
{
    setenv("PROFD_SOCKET", format("%s/run/socket", getenv("HOME")), 1);
    daemon_start_service(RECENT_CONFIG);
}

Test(socket, it_is_made_again_and_the_gap_is_shown)
{
    start_in_a_folder();
    struct process early = trainee_start("early");
    static const char *const harms[] = {"rm -r run", "echo mine > other; mv other run/socket"};
    for (size_t index = 0; index < COUNT_OF(harms); index++) {
        run_ok(WORDS("sh", "-c", harms[index]));
        struct process late = trainee_start("late");
        trainee_do(&late, "span again");
        puppet_finish(&late);
    }
    trainee_do(&early, "span again");
    assert_query_in("recent", "SELECT count(*) FROM spans WHERE name = 'again'", "3");
    assert_query_in("recent", "SELECT reason FROM losses WHERE pid IS NULL",
                    "not_connected not_connected");
    assert_contains(profctl("status").errors, "was deleted or replaced; it has been made again");
    assert_contains(daemon_log(), "run/socket was deleted or replaced");
    assert_text(read_file("run/socket.displaced", NULL), "mine\n");
    struct stat status;
    cr_assert(stat("run/socket", &status) == 0 && (status.st_mode & 0777) == 0600);
}

Test(socket, lock_files_are_made_again)
{
    start_in_a_folder();
    run_ok(WORDS("rm", "run/socket.lock", "sessions/profd.lock"));
    wait_until(count_occurrences(daemon_log(), "it has been made again") == 2);
    assert_contains(run(WORDS(built("bin/profd"), "--dir", "other")).errors,
                    "another profd is using");
    assert_contains(
        run(WORDS(built("bin/profd"), "--dir", "sessions", "--socket", "second")).errors,
        "another profd is using");
}

Test(socket, another_daemons_is_left_alone_until_that_one_stops)
{
    start_in_a_folder();
    process_freeze(&daemon_process);
    run_ok(WORDS("rm", "-r", "run"));
    struct process other = process_start(WORDS(built("bin/profd"), "--dir", "other"));
    wait_until(run(PROFCTL("status")).status == 0);
    kill(daemon_process.pid, SIGCONT);
    wait_until(strstr(daemon_log(), "cannot be made again yet"));
    assert_contains(profctl("status").output, format("pid %d,", other.pid));
    trainee_kill(&other, SIGTERM);
    wait_until(strstr(run(PROFCTL("status")).output, format("pid %d,", daemon_process.pid)));
}
