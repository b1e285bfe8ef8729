/* The checker of `make test-gpu`, with a stand-in for the CUDA program. */
#include "tests/support/gpu_host.h"

FOLDER_SUITE(gpu_check);

static struct outcome check_with(const char *fault)
{
    gpu_inject();
    setenv("STAND_IN_HOST", PROGRAM("gpu_host"), 1);
    setenv("STAND_IN_CUPTI", fake_cupti(13), 1);
    setenv("STAND_IN_FAULT", fault, 1);
    setenv("CUDA_VISIBLE_DEVICES", "0,2", 1);
    setenv("TMPDIR", format("%s", getenv("HOME")), 1);
    return run(WORDS(in_source("tests/gpu/check"), built("."), in_source("tests/gpu/stand-in")));
}

static void assert_caught(const char *fault, const char *complaint)
{
    struct outcome check = check_with(fault);
    cr_assert_eq(check.status, 1, "%s%s", check.output, check.errors);
    assert_contains(check.output, format("FAILED  %s", complaint));
}

Test(gpu_check, it_passes_a_true_recording)
{
    struct outcome check = check_with("");
    cr_assert_eq(check.status, 0, "%s%s", check.output, check.errors);
    assert_contains(check.output, "PROFD_GPU=full: ");
    assert_contains(check.output, "All checks passed");
}

Test(gpu_check, without_a_gpu_it_says_that_nothing_ran)
{
    struct outcome check = check_with("no_gpu");
    cr_assert_eq(check.status, 0, "%s", check.errors);
    assert_contains(check.output, "NOT RUN");
}

Test(gpu_check, it_catches_a_lost_kernel, SLOW)
{
    assert_caught("lost_kernel", "launches of spin_in_stream");
}

Test(gpu_check, it_catches_wrong_times, SLOW)
{
    assert_caught("slow_kernel", "their time");
}

Test(gpu_check, it_catches_a_wrong_size, SLOW)
{
    assert_caught("short_copy", "count and bytes of Memcpy_HtoD");
}

Test(gpu_check, it_catches_the_wrong_gpu, SLOW)
{
    assert_caught("wrong_device", "the GPU");
}

Test(gpu_check, it_catches_data_that_does_not_reach_the_end, SLOW)
{
    setenv("CHECK_PATIENCE", "1", 1);
    assert_caught("busy_device", "GPU data reaches the end");
}
