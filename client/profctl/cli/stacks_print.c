#include "client/profctl/cli/stacks_print.h"

#include "client/profctl/cli/table.h"

#include <inttypes.h>

/* Anything shorter is no more than the time between two samples. */
#define NOTABLE_TIME (100 * MILLISECOND)

enum {
    MOST_LISTED = 4,
    LEAST_FOLDED_REPEATS = 3,
};

struct printing {
    const struct thread_stacks *stacks;
    const struct stack_group *group;
    const struct thread_stack *first;
    const struct thread_stack *end;
    struct buffer line;
};

#define FOR_EACH_MEMBER(thread, printing)                                                          \
    for (const struct thread_stack *(thread) = (printing)->first; (thread) < (printing)->end;      \
         (thread)++)

static void append_text(struct printing *printing, const char *before, uint32_t number,
                        const char *after)
{
    struct text text = frame_text(&printing->stacks->texts, number);
    if (text.size == 0)
        return;
    buffer_append_string(&printing->line, before);
    buffer_append(&printing->line, text.data, text.size);
    buffer_append_string(&printing->line, after);
}

static void print_line(struct printing *printing, const char *indent)
{
    print_labelled(indent, buffer_text(&printing->line));
    buffer_clear(&printing->line);
}

/* What all of a group's threads have in common. The rest is 0 or NO_LABEL. */
static struct thread_stack common_of(const struct printing *printing)
{
    struct thread_stack common = *printing->first;
    FOR_EACH_MEMBER (thread, printing) {
        common.host = thread->host == common.host ? common.host : 0;
        common.process = thread->process == common.process ? common.process : 0;
        common.thread = thread->thread == common.thread ? common.thread : 0;
        common.rank = thread->rank == common.rank ? common.rank : NO_LABEL;
        common.step = thread->step == common.step ? common.step : NO_LABEL;
        common.state = thread->state == common.state ? common.state : STATE_END;
        common.gil_holder = thread->gil_holder == common.gil_holder ? common.gil_holder : 0;
        common.dur = MIN(thread->dur, common.dur);
        common.age = MAX(thread->age, common.age);
        common.exception_age = MAX(thread->exception_age, common.exception_age);
    }
    return common;
}

/* ---- Who ---- */

/* They are in order of rank, and those without one come first. */
static void append_ranks(struct printing *printing)
{
    struct buffer *line = &printing->line;
    const struct thread_stack *thread = printing->first;
    while (thread < printing->end && thread->rank == NO_LABEL)
        thread++;
    if (thread == printing->end)
        return;
    const char *before = thread->rank == printing->end[-1].rank ? "rank " : "ranks ";
    for (; thread < printing->end; thread++, before = ",") {
        int64_t from = thread->rank;
        while (thread + 1 < printing->end && (uint64_t)thread[1].rank - (uint64_t)thread->rank <= 1)
            thread++;
        buffer_printf(line, "%s%" PRId64, before, from);
        if (thread->rank > from)
            buffer_printf(line, "-%" PRId64, thread->rank);
    }
    if (printing->group->ranks_of_job > 1)
        buffer_printf(line, " (%zu of %zu)", printing->group->process_count,
                      printing->group->ranks_of_job);
    buffer_append_string(line, ", ");
}

static void append_pids(struct printing *printing)
{
    size_t count = printing->group->process_count;
    if (count > MOST_LISTED || printing->first->pid == NO_LABEL) {
        buffer_printf(&printing->line, "%zu %s", count,
                      plural((int64_t)count, "process", "processes"));
        return;
    }
    FOR_EACH_MEMBER (thread, printing) {
        if (thread == printing->first)
            buffer_printf(&printing->line, "%s %" PRId64, count > 1 ? "pids" : "pid", thread->pid);
        else if (thread->process_id != thread[-1].process_id)
            buffer_printf(&printing->line, ",%" PRId64, thread->pid);
    }
}

static void append_threads(struct printing *printing, const struct thread_stack *common)
{
    size_t count = printing->group->count;
    if (common->is_main) {
        buffer_append_string(&printing->line, count > 1 ? ", main threads" : ", main thread");
        return;
    }
    if (count > MOST_LISTED || printing->first->tid == NO_LABEL) {
        buffer_printf(&printing->line, ", %zu %s", count,
                      plural((int64_t)count, "thread", "threads"));
    } else {
        buffer_append_string(&printing->line, count > 1 ? ", threads" : ", thread");
        FOR_EACH_MEMBER (thread, printing)
            buffer_printf(&printing->line, "%c%" PRId64, thread == printing->first ? ' ' : ',',
                          thread->tid);
    }
    append_text(printing, " (", common->thread, ")");
}

static void print_heading(struct printing *printing, const struct thread_stack *common,
                          bool shows_hosts)
{
    append_text(printing, "job ", common->job, ", ");
    append_ranks(printing);
    append_pids(printing);
    append_text(printing, " (", common->process, ")");
    append_text(printing, " on ", shows_hosts ? common->host : 0, "");
    append_threads(printing, common);
    if (common->step != NO_LABEL)
        buffer_printf(&printing->line, ", step %" PRId64, common->step);
    print_line(printing, "");
}

/* ---- What ---- */

static const char *words_for(enum sample_state state)
{
    static const char *const words[] = {
        [STATE_ON_CPU] = "on a CPU",
        [STATE_WAITING_FOR_CPU] = "waiting for a CPU",
        [STATE_BLOCKED] = "blocked",
        [STATE_WAITING_FOR_GIL] = "waiting for the GIL",
        [STATE_UNKNOWN] = "in a state that is not known",
        [STATE_END] = "on a CPU or waiting for one", /* only these two share a group */
    };
    return words[state];
}

static void print_state(struct printing *printing, const struct thread_stack *common)
{
    struct buffer *line = &printing->line;
    if (common->age >= NOTABLE_TIME || common->is_old)
        buffer_printf(line, "last seen %s earlier, ", format_duration(common->age).text);
    else if (common->ending)
        buffer_append_string(line, "last seen ");
    buffer_append_string(line, words_for(common->state));
    append_text(printing, " in ", common->system_call, "");
    if (common->dur >= NOTABLE_TIME)
        buffer_printf(line, ", in every sample for %s", format_duration(common->dur).text);
    if (common->gil_holder != 0)
        buffer_printf(line, "; thread %" PRId64 " holds it", common->gil_holder);
    if (common->holds_gil)
        buffer_append_string(line, "; holds the GIL");
    print_line(printing, "  ");
}

static void print_frames(struct printing *printing, const struct merged_stack *frames)
{
    for (size_t index = 0; index < frames->count; index++) {
        const struct merged_frame *frame = &frames->items[index];
        merged_frame_describe(&printing->line, &printing->stacks->texts, *frame);
        size_t repeats = 1;
        while (index + repeats < frames->count &&
               memcmp(frame, frame + repeats, sizeof *frame) == 0)
            repeats++;
        if (repeats >= LEAST_FOLDED_REPEATS) {
            buffer_printf(&printing->line, ", %zu times", repeats);
            index += repeats - 1;
        }
        print_line(printing, frame->kind == FRAME_PYTHON ? "    " : "      ");
    }
}

static void print_lines_of(const struct printing *printing, uint32_t number)
{
    for (struct text left = frame_text(&printing->stacks->texts, number); left.size > 0;) {
        const char *end = memchr(left.data, '\n', left.size);
        size_t size = end ? (size_t)(end - left.data) : left.size;
        print_labelled("    ", (struct text){left.data, size});
        size += end != NULL;
        left = (struct text){left.data + size, left.size - size};
    }
}

static void print_exception(struct printing *printing, const struct thread_stack *common)
{
    buffer_append_string(&printing->line, "raised an exception that nothing caught");
    if (common->exception_age >= NOTABLE_TIME)
        buffer_printf(&printing->line, ", %s earlier", format_duration(common->exception_age).text);
    print_line(printing, "  ");
    print_lines_of(printing, common->traceback);
    print_lines_of(printing, common->exception);
}

static void print_group(struct printing *printing, bool shows_hosts)
{
    struct thread_stack common = common_of(printing);
    print_heading(printing, &common, shows_hosts);
    if (common.ending) {
        append_text(printing, printing->group->process_count > 1 ? "each process " : "the process ",
                    common.ending, "");
        print_line(printing, "  ");
    }
    if (common.is_stopped) {
        buffer_printf(&printing->line,
                      "%s process is stopped by a signal, such as SIGSTOP, or by a debugger",
                      printing->group->process_count > 1 ? "each" : "the");
        print_line(printing, "  ");
    }
    if (common.exception)
        print_exception(printing, &common);
    if (common.is_seen) {
        print_state(printing, &common);
        print_frames(printing, &common.frames);
    }
}

void stacks_print(const struct thread_stacks *stacks, bool shows_hosts)
{
    for (size_t index = 0; index < stacks->group_count; index++) {
        const struct stack_group *group = &stacks->groups[index];
        const struct thread_stack *first = &stacks->threads[group->first];
        struct printing printing = {stacks, group, first, first + group->count};
        if (index > 0)
            putchar('\n');
        print_group(&printing, shows_hosts);
        buffer_free(&printing.line);
    }
}
