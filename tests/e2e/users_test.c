/* Who may control the daemon and read its files, with real users and groups. */
#include "common/locations.h"
#include "tests/support/users.h"

#include <sched.h>
#include <sys/mount.h>

FOLDER_SUITE(users);

static void assert_controls_and_reads(enum user member)
{
    const char *spans = "SELECT count(*) AS spans FROM spans";
    profctl_as(member, "start", "s");
    struct process job = trainee_start_as(ALICE, "alices");
    puppet_do(&job, "begin stuck");
    assert_json(profctl_json_as(member, "query", "-s", "s", spans), "0.spans", "2");
    assert_text(column_of(profctl_json_as(member, "stacks", "recent"), "name"), "stuck");
    profctl_as(member, "export", "recent", "-o", "trace.json");
    profctl_as(member, "save", "recent", "--as", "kept");
    profctl_as(member, "save", "s", "-o", "mine.db");
    profctl_as(member, "pause");
    profctl_as(member, "resume");
    profctl_as(member, "stop");
    assert_json(profctl_json_as(member, "query", "-s", "s", spans), "0.spans", "2");
    assert_json(profctl_json_as(member, "query", "-s", "kept", spans), "0.spans", "2");
    cr_assert_eq(json_array_size(profctl_json_as(member, "list")), 3);
    assert_text(profctl_as(member, "list").errors, "");
    assert_query("SELECT uid FROM processes", format("%d", ALICE));
    cr_assert_neq(run(as_user(member, WORDS("touch", "../sessions/new"))).status, 0);
    cr_assert_neq(run(as_user(member, WORDS("test", "-w", "../sessions/s.db"))).status, 0);
    profctl_as(member, "rm", "s", "kept");
    cr_assert_eq(count_files("sessions/*.db"), 1);
}

Test(users, a_member_by_the_primary_group_controls_and_reads)
{
    shared_daemon_start(SHARED_CONFIG);
    assert_controls_and_reads(PRIMARY_MEMBER);
}

Test(users, a_member_by_a_supplementary_group_controls_and_reads)
{
    shared_daemon_start(SHARED_CONFIG);
    assert_controls_and_reads(SUPPLEMENTARY_MEMBER);
}

Test(users, a_daemon_that_runs_as_root_lets_the_group_read_too)
{
    users_prepare();
    config_write(SHARED_CONFIG);
    daemon_process =
        process_start(WORDS(built("bin/profd"), "--system", "--socket", getenv("PROFD_SOCKET"),
                            "--dir", "sessions", "--config", "profd.conf"));
    wait_until(strstr(daemon_log(), "listening on"));
    assert_controls_and_reads(SUPPLEMENTARY_MEMBER);
}

Test(users, a_member_reads_what_a_stopped_or_killed_daemon_left)
{
    shared_daemon_start(SHARED_CONFIG);
    struct process job = trainee_start_as(ALICE, "alices");
    for (int round = 0; round < 2; round++) {
        if (round == 0)
            daemon_stop();
        else
            daemon_kill();
        assert_json(profctl_json_as(SUPPLEMENTARY_MEMBER, "show", "../sessions/recent.db"),
                    "0.spans", "1");
        shared_daemon_restart();
        trainee_do(&job, "");
    }
}

Test(users, an_unprivileged_user_neither_controls_nor_reads)
{
    shared_daemon_start(SHARED_CONFIG);
    profctl("start", "s");
    profctl("save", "s", "--as", "old");
    const char *refusal = "only root and the group nogroup";
    assert_fails_as(ALICE, refusal, "start");
    assert_fails_as(ALICE, refusal, "run", "--", "true");
    assert_fails_as(ALICE, refusal, "stop", "recent");
    assert_fails_as(ALICE, refusal, "pause", "s");
    assert_fails_as(ALICE, refusal, "rm", "old");
    assert_fails_as(ALICE, refusal, "export", "s", "-o", "trace.json");
    assert_fails_as(ALICE, "-o FILE", "save", "recent", "--as", "mine");
    assert_fails_as(ALICE, "Permission denied", "show", "../sessions/recent.db");
    assert_fails_as(ALICE, "Permission denied", "list", "--dir", "../sessions");
    assert_text(run_ok(WORDS("find", "sessions", "-perm", "/027")).output, "");
    assert_text(column_of(profctl_json("status"), "state"), "recording recording");
    cr_assert_eq(count_files("sessions/*.db"), 3);
}

Test(users, a_reload_changes_who_is_unprivileged)
{
    shared_daemon_start(SHARED_CONFIG);
    service_reconfigure("[daemon]\ngroup = no-such-group\n" RECENT_CONFIG);
    assert_contains(daemon_log(), "only root may control");
    assert_fails_as(SUPPLEMENTARY_MEMBER, "only root and", "start");
    profctl("start", "s");
    service_reconfigure(SHARED_CONFIG);
    profctl_as(SUPPLEMENTARY_MEMBER, "stop");
}

Test(users, a_users_own_daemon_refuses_others)
{
    users_prepare();
    daemon_process = process_start(as_user(ALICE, WORDS(copied("bin/profd"), "--service")));
    wait_until(strstr(daemon_log(), "listening on"));
    assert_fails_as(BOB, "Permission denied", "status");
    run_ok(WORDS("chmod", "666", "socket"));
    assert_fails_as(BOB, "serves only user", "status");
    assert_fails_as(SUPPLEMENTARY_MEMBER, "serves only user", "save", "recent", "-o", "mine.db");
    struct process job = process_start(as_user(BOB, WORDS(copied("bin/trainee"))));
    cr_assert_neq(puppet_do(&job, "span bobs; flush 1000"), 0);
    puppet_finish(&job);
    job = trainee_start_as(ALICE, "alices");
    assert_query_in("recent", "SELECT uid FROM processes", format("%d", ALICE));
    assert_text(run_ok(WORDS("find", home_of(ALICE), "-perm", "/077")).output, "");
}

/* ---- The default paths ---- */

/* The test's /etc is a copy of the little that is needed, as the real one may have no profd. */
static void hide_the_hosts_paths(void)
{
    users_prepare();
    run_ok(WORDS("sh", "-ec",
                 "mkdir -p etc/profd; cp /etc/passwd /etc/ld.so.cache etc;"
                 "grep ^nogroup: /etc/group | sed s/^nogroup/profd/ > etc/group"));
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("etc", "/etc", NULL, MS_BIND, NULL) < 0)
        SKIP_TEST("this user may not make a mount namespace");
    for (const char *const *path = WORDS("/run", "/var/lib", "/etc/profd"); *path; path++)
        REQUIRE(mount("tmpfs", *path, "tmpfs", 0, "mode=755") == 0);
    unsetenv("PROFD_SOCKET");
    write_file(SERVICE_CONFIG, RECENT_CONFIG, strlen(RECENT_CONFIG));
    daemon_process = process_start(WORDS(built("bin/profd"), "--system"));
    wait_until(strstr(daemon_log(), "listening on"));
}

static void show_the_hosts_paths(void)
{
    daemon_stop();
    umount2("/etc", MNT_DETACH);
}

Test(users, the_system_daemon_is_found_at_its_default_paths)
{
    hide_the_hosts_paths();
    struct process job = trainee_start_as(ALICE, "alices");
    trainee_do(&job, "begin stuck");
    const char *status = profctl_as(SUPPLEMENTARY_MEMBER, "status").output;
    assert_contains(status, "/run/profd/profd.sock\n");
    assert_contains(status, "/etc/profd/profd.conf\n");
    assert_text(profctl_as(PRIMARY_MEMBER, "path").output, "/var/lib/profd/recent.db\n");
    assert_text(column_of(profctl_json_as(PRIMARY_MEMBER, "stacks"), "name"), "stuck");
    assert_text(column_of(profctl_json_as(ALICE, "stacks"), "name"), "stuck");
    assert_text(column_of(profctl_json_as(ALICE, "jobs"), "job"), "alices");
    assert_text(column_of(profctl_json_as(BOB, "jobs"), "job"), "");
    show_the_hosts_paths();
}

/* In a pid namespace, so that the daemon that it brings up ends with the script. */
static struct outcome script_as_alice(const char *script)
{
    const char *words[64] = {"unshare", "--pid", "--mount-proc", "--kill-child"};
    size_t count = 4;
    const char *path = format("PATH=%s:%s", copied("bin"), getenv("PATH"));
    for (const char *const *word = as_user(ALICE, WORDS(path, "sh", "-ec", script)); *word; word++)
        words[count++] = *word;
    return run_ok(words);
}

Test(users, an_unprivileged_users_run_falls_back_to_a_daemon_of_their_own)
{
    hide_the_hosts_paths();
    const char *script = "echo 'span private' | profctl run -s $NAME -- trainee > /dev/null;"
                         "profctl query --format csv 'SELECT name FROM spans';"
                         "profctl query -s recent --format csv 'SELECT count(*) AS n FROM spans'";
    for (const char *const *name = WORDS("unnamed", "named"); *name; name++) {
        setenv("NAME", *name, 1);
        struct outcome outcome = script_as_alice(script);
        assert_contains(outcome.errors, "started a daemon for you");
        assert_text(outcome.output, "name\nprivate\nn\n0\n");
        cr_assert_eq(count_files(format("%s/.local/state/profd/%s.db", home_of(ALICE), *name)), 1);
        /* As a Slurm prolog does for all. */
        setenv("PROFD_SOCKET", SERVICE_SOCKET, 1);
    }
    cr_assert_eq(count_files(SERVICE_FOLDER "/*.db"), 1);
    show_the_hosts_paths();
}

Test(users, an_unprivileged_users_left_out_name_means_their_live_or_latest_job)
{
    hide_the_hosts_paths();
    const char *own_run = "echo 'span private' | profctl run -s $NAME -- trainee > /dev/null;"
                          "profctl doctor";
    struct process bobs = trainee_start_as(BOB, "bobs");
    setenv("NAME", "first", 1);
    assert_contains(script_as_alice(own_run).errors, "using session first");
    struct process alices = trainee_start_as(ALICE, "alices");
    trainee_do(&alices, "begin stuck");
    assert_text(column_of(profctl_json_as(ALICE, "stacks"), "name"), "stuck");
    trainee_kill(&alices, SIGKILL);
    assert_contains(profctl_as(ALICE, "doctor").errors, "using session recent");
    setenv("NAME", "second", 1);
    assert_contains(script_as_alice(own_run).errors, "using session second");
    trainee_kill(&bobs, SIGKILL);
    show_the_hosts_paths();
}

Test(users, one_users_crashes_do_not_push_out_anothers_triggers, SLOW)
{
    shared_daemon_start(SHARED_CONFIG "max_size = 2M\n");
    for (int round = 0; round < 12; round++) {
        struct process job = trainee_start_as(round == 0 ? ALICE : BOB, format("job%d", round));
        trainee_do(&job, "begin work");
        trainee_kill(&job, SIGKILL);
        trigger_await("death", format("job%d", round));
    }
    wait_until(!strstr(triggers_fired(), "death:job2 "));
    assert_contains(triggers_fired(), "death:job0 ");
}

/* A member cannot set a read mark in the log's index, and may find none that fits for a moment. */
Test(users, a_member_waits_for_the_daemon_to_set_a_read_mark)
{
    enum {
        READ_MARKS_OFFSET = 104
    };
    static const uint32_t unused[] = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX};
    shared_daemon_start(SHARED_CONFIG);
    struct process job = trainee_start_as(ALICE, "alices");
    int file = open("sessions/recent.db-shm", O_WRONLY | O_CLOEXEC);
    for (int round = 0; round < 3; round++) {
        cr_assert_eq(pwrite(file, unused, sizeof unused, READ_MARKS_OFFSET), sizeof unused);
        assert_json(profctl_json_as(PRIMARY_MEMBER, "show", "recent"), "0.spans", "1");
    }
    close(file);
    puppet_finish(&job);
}
