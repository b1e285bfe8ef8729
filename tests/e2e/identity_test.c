/* What a session knows about each process. */
#include "tests/support/trace.h"

#include <pwd.h>

DAEMON_SUITE(identity);

Test(identity, a_process_has_its_user_host_and_command)
{
    record_scenario("brief", "it's two");
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    assert_query("SELECT name, uid, user, host, executable, argv ->> 2, job, rank FROM processes",
                 format("scenarios,%d,%s,%s,%s,it's two,,", getuid(), getpwuid(getuid())->pw_name,
                        host, PROGRAM("scenarios")));
    assert_contains(query_in("s", "SELECT command FROM processes"),
                    "scenarios brief 'it'\\''s two'");
}

static void check_launcher(const char *variables, const char *expected)
{
    run_ok(PROFCTL("run", "-s", "s", "sh", "-c",
                   format("%s exec '%s' clocks", variables, PROGRAM("scenarios"))));
    assert_query("SELECT job, rank, local_rank, world_size, attempt FROM processes",
                 format("%s %s", expected, expected));
    profctl("rm", "s");
}

Test(identity, launchers_give_job_and_rank_and_workers_inherit_them)
{
    check_launcher(
        "SLURM_JOB_ID=88 SLURM_PROCID=1 SLURM_LOCALID=0 SLURM_NTASKS=2 RANK=9 LOCAL_RANK=1"
        " WORLD_SIZE=16 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=3",
        "88,9,1,16,3");
    check_launcher("SLURM_JOB_ID=88 SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_RESTART_COUNT=1 RANK=x",
                   "88,1,,2,1");
    check_launcher("PROFD_JOB=mine PMIX_NAMESPACE=x OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4",
                   "mine,0,,4,");
}

Test(identity, no_secret_reaches_the_file)
{
    setenv("OMP_NUM_THREADS", "4", 1);
    setenv("HF_TOKEN", "hunter2", 1);
    setenv("NCCL_API_KEY", "hunter2", 1);
    record_scenario("brief");
    assert_query("SELECT environment ->> 'OMP_NUM_THREADS' FROM processes", "4");
    size_t size = 0;
    const char *file = read_file("sessions/s.db", &size);
    cr_assert_null(memmem(file, size, "hunter2", strlen("hunter2")));
}

Test(identity, libraries_loaded_later_have_their_path_and_build_id)
{
    record_scenario("load_library", PROGRAM("shared_plugin.so"));
    const char *build_id = query_in(
        "s", format("SELECT build_id FROM modules WHERE path = '%s'", PROGRAM("shared_plugin.so")));
    cr_assert_eq(strlen(build_id), 40);
    assert_contains(run_ok(WORDS("readelf", "-n", PROGRAM("shared_plugin.so"))).output, build_id);
    assert_query(format("SELECT count(*) FROM modules WHERE path = '%s'", PROGRAM("scenarios")),
                 "1");
}

Test(identity, a_later_session_also_knows_libraries_loaded_before_it)
{
    struct process host = process_start(
        WORDS(PROGRAM("plugin_host"), PROGRAM("shared_plugin.so"), PROGRAM("static_plugin.so")));
    process_read_line(&host);
    profctl("start", "s");
    assert_query("SELECT count(DISTINCT path) FROM modules WHERE path LIKE '%_plugin.so'", "2");
    cr_assert_eq(process_finish(&host).status, 0);
}

Test(identity, jobs_groups_the_connected_processes)
{
    struct process ranks[2];
    setenv("PROFD_JOB", "training", 1);
    for (int rank = 0; rank < 2; rank++) {
        setenv("RANK", format("%d", rank), 1);
        ranks[rank] = puppet_start();
        puppet_do(&ranks[rank], "flush 60000");
    }
    json_t *jobs = json_parse(profctl("jobs", "--format", "json").output);
    cr_assert_eq(json_array_size(jobs), 1);
    assert_json(jobs, "0.job", "\"training\"");
    assert_json(jobs, "0.ranks", "\"0,1\"");
    assert_json(jobs, "0.pids", format("\"%d,%d\"", ranks[0].pid, ranks[1].pid));
    puppet_finish(&ranks[0]);
    puppet_finish(&ranks[1]);
}
