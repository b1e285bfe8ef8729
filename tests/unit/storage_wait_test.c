/* A thread that waits for a disk, against one in the same call on a pipe. */
#include "client/stacks/thread_state.h"

#include "tests/support/sandbox.h"

#include <linux/magic.h>
#include <sys/vfs.h>

FOLDER_SUITE(storage_wait);

static struct thread_state state_of(const struct process *process)
{
    struct thread_probe probe = THREAD_PROBE(process->pid, process->pid);
    return thread_probe_state(&probe, NULL);
}

static bool is_writing(struct thread_state state)
{
    return state.system_call && strcmp(state.system_call, "write") == 0;
}

static bool is_writing_to_storage(struct thread_state state)
{
    return is_writing(state) && state.waits_for_storage;
}

Test(storage_wait, a_full_pipe_is_none)
{
    struct process writer = process_start(WORDS("dd", "if=/dev/zero", "bs=4k"));
    wait_until(is_writing(state_of(&writer)));
    cr_assert(!state_of(&writer).waits_for_storage);
}

Test(storage_wait, a_write_that_must_reach_the_disk_is_one, SLOW)
{
    struct statfs folder;
    if (statfs(".", &folder) < 0 || folder.f_type == TMPFS_MAGIC)
        SKIP_TEST("the test's folder is not on a disk");
    struct process writer =
        process_start(WORDS("dd", "if=/dev/zero", "of=file", "bs=1", "oflag=sync"));
    wait_until(is_writing_to_storage(state_of(&writer)));
}
