/* `profctl status` and `jobs`: clients, rates, losses, lag and disk use, in each format. */
#include "tests/support/raw_client.h"
#include "tests/support/service.h"

SERVICE_SUITE(status);

static int64_t first(const char *command, const char *column)
{
    return json_integer_value(json_at(profctl_json(command), format("0.%s", column)));
}

static json_t *metrics(void)
{
    static const char parser[] =
        "import json, sys\n"
        "from prometheus_client.parser import text_string_to_metric_families as parse\n"
        "found = {}\n"
        "for family in parse(sys.argv[1]):\n"
        "    assert family.documentation and family.type in ('counter', 'gauge'), family\n"
        "    for sample in family.samples:\n"
        "        key = ':'.join([sample.name, *sample.labels.values()])\n"
        "        assert key not in found, key\n"
        "        found[key] = int(sample.value)\n"
        "print(json.dumps(found))\n";
    if (access("/usr/lib/python3/dist-packages/prometheus_client", R_OK) < 0)
        SKIP_TEST("python3-prometheus-client is not installed");
    const char *text = profctl("status", "--format", "prometheus").output;
    return json_parse(run_ok(WORDS("/usr/bin/python3", "-c", parser, text)).output);
}

Test(status, clients_and_events_agree_in_all_formats)
{
    struct process jobs[] = {trainee_start("a"), trainee_start("b")};
    profctl("start", "s", "--job", "a", "--max-size", "8M");
    trainee_do(&jobs[0], "noise 100");
    profctl("pause", "s");
    assert_contains(profctl("status").output, "connected: 2 processes");
    json_t *rows = profctl_json("status");
    assert_text(column_of(rows, "name"), "recent s");
    assert_text(column_of(rows, "processes"), "2 1");
    assert_text(column_of(rows, "events"), "102 100");
    assert_json(rows, "1.max_size", "8388608");
    const char *csv = profctl("status", "--format", "csv").output;
    cr_assert_eq(count_occurrences(csv, "\n"), 3);
    assert_contains(csv, "\ns,paused,");
    json_t *found = metrics();
    assert_json(found, "profd_processes", "2");
    assert_json(found, "profd_session_events_total:recent", "102");
    assert_json(found, "profd_session_paused:s", "1");
    assert_json(found, "profd_session_max_bytes:s", "8388608");
    assert_json(found, "profd_session_failing:recent", "0");
    assert_json(found, "profd_recent_down", "0");
    puppet_finish(&jobs[1]);
    wait_until(first("status", "processes") == 1);
}

Test(status, without_a_session_each_format_is_still_whole)
{
    profctl("stop", "recent");
    assert_contains(profctl("status").output, "No session is recording");
    cr_assert_eq(json_array_size(profctl_json("status")), 0);
    assert_json(metrics(), "profd_recent_down", "1");
}

Test(status, the_rate_follows_the_job)
{
    struct process job = trainee_start("j");
    puppet_do(&job, "train");
    wait_until(first("status", "rate") >= 10 && first("jobs", "rate") >= 10);
    cr_assert_leq(first("status", "rate"), 300);
    process_freeze(&job);
    wait_until(first("status", "rate") == 0);
    trainee_kill(&job, SIGKILL);
}

Test(status, lag_grows_while_a_job_is_frozen)
{
    struct process job = trainee_start("j");
    process_freeze(&job);
    wait_until(first("status", "lag") > 2 * SECOND);
    cr_assert_gt(first("jobs", "lag"), 2 * SECOND);
    cr_assert_geq(json_integer_value(json_at(metrics(), "profd_session_lag_seconds:recent")), 2);
    kill(job.pid, SIGCONT);
    wait_until(first("status", "lag") < SECOND);
}

Test(status, lag_takes_in_a_job_that_has_ended_before_all_of_it_is_stored)
{
    daemon_stop();
    struct faults *faults = shim_begin();
    daemon_start_service(RECENT_CONFIG);
    shim_end();
    struct process job = trainee_start("j");
    faults->first_stalled_write = faults->writes + 1;
    wait_until(faults->writes >= faults->first_stalled_write);
    puppet_do(&job, "span last");
    puppet_finish(&job);
    wait_until(first("status", "processes") == 0);
    int64_t lag = first("status", "lag");
    faults->first_stalled_write = 0;
    cr_assert_gt(lag, 0);
}

Test(status, losses_and_refusals_are_counted)
{
    struct process job = trainee_start("j");
    trainee_do(&job, "end; end; end");
    cr_assert_eq(first("status", "lost"), 3);
    cr_assert_eq(first("jobs", "lost"), 3);
    await_refusal(say_hello(99, 99));
    assert_contains(profctl("status").errors, "refused pid");
    json_t *found = metrics();
    assert_json(found, "profd_session_lost_events_total:recent", "3");
    assert_json(found, "profd_refusals_total", "1");
}

static bool shows_the_folders_size(void)
{
    const char *size = run_ok(WORDS("sh", "-c", "cat sessions/* | wc -c")).output;
    return strstr(profctl("status", "--format", "prometheus").output,
                  format("\nprofd_folder_bytes %s", size));
}

Test(status, disk_use_is_the_folders)
{
    service_reconfigure("[sampling]\nperiod = 0\n[disk]\nmax_size = 1G\nmin_free = 1M\n");
    profctl("save", "recent", "--as", "copy");
    wait_until(shows_the_folders_size());
    json_t *found = metrics();
    assert_json(found, "profd_folder_max_bytes", "1073741824");
    assert_json(found, "profd_disk_min_free_bytes", "1048576");
    cr_assert_gt(json_integer_value(json_at(found, "profd_disk_free_bytes")), MIB);
    cr_assert_gt(first("status", "size"), 0);
    assert_contains(profctl("status").output, " used of 1");
}
