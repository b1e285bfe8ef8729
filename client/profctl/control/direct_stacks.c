#include "client/profctl/control/direct_stacks.h"

#include "client/profctl/cli/messages.h"
#include "client/stacks/dumper.h"
#include "schema/native/stack_merger.h"

struct reading {
    struct thread_stacks *stacks;
    struct thread_stack facts; /* that its threads share */
    pid_t main_tid;
    struct dumper dumper;
    struct symbols symbols;
    struct stack_merger merger;
};

static void reading_free(struct reading *reading)
{
    dumper_close(&reading->dumper);
    if (reading->dumper.python)
        python_reader_close(reading->dumper.python);
    stack_merger_free(&reading->merger);
    symbols_close(&reading->symbols);
}

static void add_thread(void *context, const struct thread_dump *dump)
{
    struct reading *reading = context;
    struct thread_stacks *stacks = reading->stacks;
    const struct python_reader *python = reading->dumper.python;
    struct thread_stack thread = reading->facts;
    thread.tid = dump->tid;
    thread.thread = thread_stacks_text(stacks, text_of(dump->name));
    thread.is_main = dump->tid == reading->main_tid;
    thread.state = (enum sample_state)dump->state.state;
    thread.system_call =
        thread_stacks_text(stacks, text_of(dump->state.system_call ? dump->state.system_call : ""));
    thread.holds_gil = dump->holds_gil;
    thread.gil_holder = dump->gil_holder;
    for (const struct python_frame *frame = dump->frames;
         frame && frame < dump->frames + dump->frame_count; frame++)
        merged_stack_add_python(&thread.frames, &stacks->texts,
                                python_reader_text(python, frame->function),
                                python_reader_text(python, frame->file), frame->line);
    stack_merge(&reading->merger, buffer_text(dump->native), reading->dumper.pid, &thread.frames);
    thread_stack_drop_inherited(&thread, &stacks->texts);
    if (dump->is_torn)
        say("thread %d has no Python frames here, as they changed each time that they were read; "
            "try again",
            dump->tid);
    thread_stacks_add(stacks, thread);
}

/* An interpreter that is missing or unknown still leaves the C stacks. */
static int open_process(struct dumper *dumper)
{
    struct failure failure = {""};
    int result = python_reader_open(&dumper->python, dumper->pid, &failure);
    if (result == 0 && (result = python_reader_read(dumper->python, &dumper->snapshot)) < 0)
        failure = *python_reader_failure(dumper->python);
    if (result < 0 && result != -ENOENT && result != -ENOTSUP)
        return SAY_FAILURE("%s", failure.message);
    if (result < 0)
        say("%s; showing its C stacks", failure.message);
    int opening = dumper_open(dumper);
    if (opening < 0)
        say("cannot read the C stacks of process %d from /proc/%d/mem: %s; that needs its own user "
            "where ptrace is allowed, or CAP_SYS_PTRACE, as `sudo` gives it",
            dumper->pid, dumper->pid, strerror(-opening));
    return result < 0 && opening < 0 ? EXIT_FAILURE : 0;
}

int direct_stacks_read(pid_t pid, struct thread_stacks *stacks)
{
    CLEANUP(reading_free)
    struct reading reading = {stacks, .dumper = {pid, .space.memory = NO_DESCRIPTOR}};
    reading.merger = (struct stack_merger){&reading.symbols, &stacks->texts};
    if (open_process(&reading.dumper) != 0)
        return EXIT_FAILURE;
    struct process_status status = {0};
    procfs_process_status(pid, &status);
    reading.facts =
        (struct thread_stack){.process_id = pid,
                              .pid = pid,
                              .parent_pid = status.parent,
                              .rank = NO_LABEL,
                              .step = NO_LABEL,
                              .is_stopped = means_stopped(status.state),
                              .is_seen = true,
                              .process = thread_stacks_text(stacks, text_of(status.name))};
    struct tid_list threads = {0};
    tid_list_read(&threads, pid);
    reading.main_tid = threads.count > 0 ? threads.items[0] : 0;
    size_t count = stacks->count;
    size_t group = dumper_group_size(threads.count);
    for (size_t first = 0; first < threads.count; first += group)
        stacks->failed |= !dumper_take(&reading.dumper, threads.items + first,
                                       MIN(group, threads.count - first), add_thread, &reading);
    free(threads.items);
    return stacks->count > count ? 0 : SAY_FAILURE("process %d has ended", pid);
}
