/* GPU data through merging, `save`, expiry and a restart of the daemon. */
#include "tests/support/gpu_host.h"
#include "tests/support/trace.h"

DAEMON_SUITE(gpu_keeping);

#define ALL_ABOUT_WORK                                                                             \
    "SELECT ts, dur, name, device, stream, gpu, step, span_id, span_name, launch_ts, launch_name," \
    " correlation, tid, args FROM gpu_work"

#define COUNT_CHUNKS "SELECT count(*) FROM chunks"

CUDA_TEST(gpu_keeping, merging_changes_nothing)
{
    profctl("start", "s");
    struct process host = gpu_host_start(cuda);
    const char *seen = "";
    for (int round = 0; round < 40; round++) {
        puppet_do(&host, format("step %d; begin op%d; kernel k%d %d; copy htod %d; end; step_end",
                                round, round, round, round + 1, round + 1));
        seen = format("%s%s%s", seen, round ? " " : "",
                      query_in("s", format(ALL_ABOUT_WORK " WHERE step = %d ORDER BY ts", round)));
    }
    puppet_finish(&host);
    profctl("stop", "s");
    cr_assert_lt(query_int(COUNT_CHUNKS), 40, "nothing was merged");
    assert_query(ALL_ABOUT_WORK " ORDER BY ts", seen);
    assert_query("SELECT count(*), count(span_id), count(launch_name) FROM gpu_work", "80,80,80");
    trace_export_all();
}

CUDA_TEST(gpu_keeping, save_keeps_the_kernels_of_its_window_whole)
{
    gpu_record(cuda, "device 1; step 1; begin a; kernel one 5; end; sync;"
                     "step 2; begin b; kernel two 5; threads 1 graph 4 2 node 5; end; sync;"
                     "step 3; kernel three 5; sync; step_end");
    profctl("save", "s", "--steps", "2", "--as", "part");
    const char *sql = ALL_ABOUT_WORK " WHERE step = 2 ORDER BY ts, name";
    assert_query_in("part", sql, query_in("s", sql));
    assert_query_in("part", "SELECT name FROM kernels ORDER BY 1", "node node two");
    profctl("export", "part", "-o", "part.json");
    cr_assert_eq(trace_count(trace_load("part.json"), "f", "ac2g"), 4);
}

CUDA_TEST(gpu_keeping, save_keeps_a_launch_from_before_its_window)
{
    gpu_record(cuda, "threads 1 latency 200000000 | launch cuLaunchKernel late 1000");
    int64_t from = query_int("SELECT ts FROM kernels");
    profctl("save", "s", format("--from=@%" PRId64 ".%09" PRId64, from / SECOND, from % SECOND),
            "--as", "part");
    assert_query_in("part", ALL_ABOUT_WORK, query_in("s", ALL_ABOUT_WORK));
    profctl("export", "part", "-o", "part.json");
    assert_json(trace_find(trace_load("part.json"), "X", "cuLaunchKernel", 0), "args.outside",
                "true");
}

CUDA_TEST(gpu_keeping, a_rolling_session_drops_old_kernels_and_keeps_new_ones_whole)
{
    profctl("start", "s", "--keep", "2s", "--outline", "2s");
    struct process host = gpu_host_start(cuda);
    puppet_do(&host, "device 1; begin old_op; repeat 100 kernel old 5; end");
    assert_query("SELECT count(*) FROM kernels", "100");
    wait_until((puppet_do(&host, "begin op; kernel new 5; end"),
                query_int("SELECT count(*) FROM kernels WHERE name = 'old'") == 0));
    puppet_do(&host, "begin op; kernel old 5; end");
    profctl("stop", "s");
    assert_query("SELECT name, gpu, launch_name, span_name, tid = pid FROM kernels"
                 " ORDER BY ts DESC LIMIT 1",
                 "old," SECOND_GPU ",cudaLaunchKernel,op,1");
    assert_query("SELECT count(*) FROM kernels WHERE launch_name IS NOT 'cudaLaunchKernel'", "0");
    assert_query(
        "SELECT sum(events) >= 200 FROM losses WHERE reason IN ('expired', 'outline_only')", "1");
    trace_export_all();
    puppet_finish(&host);
}

CUDA_TEST(gpu_keeping, collection_goes_on_after_the_daemon_is_killed)
{
    profctl("start", "s");
    struct process host = gpu_host_start(cuda);
    puppet_do(&host, "device 1; kernel before 5");
    assert_query("SELECT name FROM kernels", "before");
    daemon_kill();
    puppet_do(&host, "kernel during 5");
    daemon_start();
    wait_until(puppet_do(&host, "flush 100") == 0);
    puppet_do(&host, "kernel after 5");
    assert_query("SELECT name, gpu_id FROM kernels ORDER BY ts", "before,1 during,1 after,1");
    puppet_finish(&host);
}
