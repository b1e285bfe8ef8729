#include "client/stacks/dumper.h"

#include "common/string_table.h"
#include "proto/wire/native_text.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

enum {
    ATTEMPTS = 4,
    SMALLEST_GROUP = 16,
    MOST_GROUPS = 8,
    ROOM_FOR_OTHER_LINES = 256,
};

struct folder {
    char path[32];
};

static struct folder tasks_of(pid_t pid)
{
    struct folder folder = {"/proc/self/task"};
    if (pid != 0)
        snprintf(folder.path, sizeof folder.path, "/proc/%d/task", pid);
    return folder;
}

/* False where /proc is that of another pid namespace. */
static bool is_numbered_as_own(pid_t pid)
{
    char number[16] = "";
    return pid == 0 && readlink("/proc/self", number, sizeof number - 1) > 0 &&
           strtol(number, NULL, 10) == getpid();
}

void tid_list_read(struct tid_list *list, pid_t pid)
{
    list->count = 0;
    struct folder folder = tasks_of(pid);
    bool is_as_own = is_numbered_as_own(pid);
    DIR *tasks = opendir(folder.path);
    for (const struct dirent *task; tasks && (task = readdir(tasks));) {
        pid_t number = (pid_t)strtol(task->d_name, NULL, 10);
        pid_t inner = number > 0 && !is_as_own ? procfs_innermost_id(folder.path, number) : 0;
        if (number > 0 &&
            !ARRAY_PUSH(list->items, list->capacity, list->count, inner ? inner : number))
            break;
    }
    if (tasks)
        closedir(tasks);
}

/* ---- Telling that a thread has not moved ---- */

struct position {
    struct thread_probe probe;
    struct thread_state state;
    uint32_t turns; /* changes whenever it gets a CPU, where the kernel counts that */
};

static struct position position_of(const struct dumper *dumper, struct thread_probe probe)
{
    struct position position = {probe};
    position.state = thread_probe_state(&position.probe, &dumper->snapshot);
    AUTO_BUFFER contents = {0};
    procfs_read(&contents, KIB, "%s/%d/schedstat", tasks_of(dumper->pid).path,
                position.probe.number_in_proc);
    position.turns = text_hash(buffer_text(&contents));
    return position;
}

static bool has_stayed(const struct position *before, const struct position *after)
{
    return before->state.stack_pointer == after->state.stack_pointer &&
           before->state.instruction_pointer == after->state.instruction_pointer &&
           before->turns == after->turns;
}

/* ---- Dumping ---- */

static void add_python(const struct dumper *dumper, struct thread_dump *dump)
{
    const struct python_snapshot *snapshot = &dumper->snapshot;
    for (size_t index = 0; index < snapshot->thread_count; index++) {
        const struct python_thread *thread = &snapshot->threads[index];
        if (thread->tid != dump->tid)
            continue;
        dump->holds_gil = thread->holds_gil;
        dump->is_torn = thread->is_torn;
        dump->frames = thread->frames;
        dump->frame_count = thread->frame_count;
    }
}

static void add_native(struct dumper *dumper, const struct thread_dump *dump)
{
    struct buffer *text = dump->native;
    buffer_append_string(text, NATIVE_ENTRIES);
    for (size_t index = 0; index < dump->frame_count && text->size < MAX_NATIVE_TEXT_SIZE / 4;
         index++) {
        if (dump->frames[index].is_entry)
            buffer_printf(text, " %zx", index);
    }
    buffer_append_byte(text, '\n');
    if (!stack_copy(&dumper->space, dump->state.stack_pointer, dump->state.instruction_pointer,
                    MAX_NATIVE_TEXT_SIZE - ROOM_FOR_OTHER_LINES - text->size, text))
        buffer_clear(text);
}

/* False if the thread has moved since `before`, and then the dump has no C stack. */
static bool fill_in(struct dumper *dumper, const struct position *before, struct thread_dump *dump)
{
    *dump =
        (struct thread_dump){before->probe.tid, .state = before->state, .native = &dumper->native};
    buffer_clear(dump->native);
    add_python(dumper, dump);
    if (before->state.stack_pointer != 0 && dumper->space.memory.number >= 0)
        add_native(dumper, dump);
    struct position after = position_of(dumper, before->probe);
    dump->state = after.state;
    if (dump->state.state == PROFD__THREAD_STATE__WAITING_FOR_GIL)
        dump->gil_holder = dumper->snapshot.gil_holder;
    thread_probe_name(&after.probe, dump->name);
    if (has_stayed(before, &after) || (!before->state.stack_pointer && !after.state.stack_pointer))
        return !dump->is_torn;
    buffer_clear(dump->native);
    return false;
}

static const struct thread_dump *with_exact_state(const struct dumper *dumper,
                                                  struct thread_dump *dump)
{
    if (dump->state.state == PROFD__THREAD_STATE__WAITING_FOR_CPU &&
        thread_state_read(dumper->pid, dump->tid, NULL).state !=
            PROFD__THREAD_STATE__WAITING_FOR_CPU)
        dump->state.state = PROFD__THREAD_STATE__ON_CPU;
    return dump;
}

size_t dumper_group_size(size_t thread_count)
{
    return MAX((thread_count + MOST_GROUPS - 1) / MOST_GROUPS, SMALLEST_GROUP);
}

bool dumper_take(struct dumper *dumper, const pid_t *tids, size_t count, dump_visitor *visit,
                 void *context)
{
    AUTO_FREE struct position *left = calloc(MAX(count, 1), sizeof *left);
    if (!left)
        return false;
    for (size_t index = 0; index < count; index++)
        left[index].probe = THREAD_PROBE(dumper->pid, tids[index]);
    for (int attempt = 1; count > 0; attempt++) {
        for (size_t index = 0; index < count; index++)
            left[index] = position_of(dumper, left[index].probe);
        if (!dumper->python || python_reader_read(dumper->python, &dumper->snapshot) < 0)
            dumper->snapshot = (struct python_snapshot){0};
        size_t moved = 0;
        for (size_t index = 0; index < count; index++) {
            struct thread_dump dump;
            if (!fill_in(dumper, &left[index], &dump) && attempt < ATTEMPTS)
                left[moved++] = left[index];
            else if (dump.state.state != PROFD__THREAD_STATE__NOT_SAMPLED)
                visit(context, with_exact_state(dumper, &dump));
        }
        count = moved;
    }
    return true;
}

int dumper_open(struct dumper *dumper)
{
    return address_space_open(&dumper->space, dumper->pid);
}

void dumper_close(struct dumper *dumper)
{
    address_space_close(&dumper->space);
    buffer_free(&dumper->native);
}
