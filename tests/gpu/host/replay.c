/* Replaying what tests/tools/kineto_replay.py made of a real trace, with its own gaps and ids. */
#include "tests/gpu/host/host.h"

#include "common/text.h"

#include <stdio.h>

static uint64_t origin;

/* Every line begins with START DURATION CORRELATION. */
static struct fake_activity read_activity(enum fake_kind kind)
{
    struct fake_activity activity = {.kind = kind};
    activity.start = origin + (uint64_t)number();
    activity.end = activity.start + (uint64_t)number();
    activity.correlation = (uint32_t)number();
    if (kind != FAKE_RUNTIME_CALL) {
        activity.device = (uint32_t)number();
        activity.stream = (uint32_t)number();
    }
    return activity;
}

/* ... THREAD FUNCTION */
static int64_t replay_call(void)
{
    struct fake_activity call = read_activity(FAKE_RUNTIME_CALL);
    call.thread = (uint32_t)number();
    const char *name = word();
    call.kind = starts_with(name, "cuda") ? FAKE_RUNTIME_CALL : FAKE_DRIVER_CALL;
    call.call = cupti()->find_call(call.kind, name);
    submit(&call);
    return 0;
}

/* ... DEVICE STREAM GRID GRID GRID BLOCK BLOCK BLOCK REGISTERS SHARED NAME */
static int64_t replay_kernel(void)
{
    struct fake_activity kernel = read_activity(FAKE_KERNEL);
    for (size_t axis = 0; axis < COUNT_OF(kernel.grid); axis++)
        kernel.grid[axis] = (int32_t)number();
    for (size_t axis = 0; axis < COUNT_OF(kernel.block); axis++)
        kernel.block[axis] = (int32_t)number();
    kernel.registers = (int32_t)number();
    kernel.static_shared = (int32_t)number();
    kernel.name = cupti()->load_name(all_words());
    submit(&kernel);
    return 0;
}

/* ... DEVICE STREAM BYTES KIND */
static int64_t replay_copy(void)
{
    struct fake_activity copy = read_activity(FAKE_COPY);
    copy.bytes = (uint64_t)number();
    copy.copy_kind = (uint32_t)number();
    submit(&copy);
    return 0;
}

/* ... DEVICE STREAM BYTES */
static int64_t replay_memset(void)
{
    struct fake_activity work = read_activity(FAKE_MEMSET);
    work.bytes = (uint64_t)number();
    submit(&work);
    return 0;
}

/* replay FILE    answers with the time from which the file's times count */
static int64_t replay(void)
{
    const char *path = word();
    FILE *file = fopen(path, "re");
    if (!file)
        fail("cannot open", path);
    origin = cupti()->now();
    char line[8192];
    while (fgets(line, sizeof line, file))
        obey_all(line, "\n");
    fclose(file);
    return (int64_t)origin;
}

const struct command replay_commands[] = {
    {"replay", replay},         {"past_call", replay_call},     {"past_kernel", replay_kernel},
    {"past_copy", replay_copy}, {"past_memset", replay_memset}, {0},
};
