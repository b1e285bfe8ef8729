#include "client/analysis/doctor/hung/hang_loop.h"

#include "client/analysis/doctor/rows.h"

#include <sys/stat.h>

#define LARGEST_SOURCE (4 * MIB)

/* A sample stands for its whole slot, and so may reach across a step's start. */
#define SAMPLE_SLACK (100 * MILLISECOND)

/* ---- Loops in the source ---- */

/* Samples cannot tell the rare last line of a loop from the first line after it. Indentation can.
 */
struct source_loop {
    bool has_source;
    int64_t head; /* 0 if the line is in no loop of its function */
    int64_t end;  /* the first line after it */
};

/* Only a file that is older than the process has the lines that it ran. */
static bool read_source(struct sql *sql, int64_t process_id, struct text file,
                        struct buffer *source)
{
    AUTO_BUFFER name = {0};
    buffer_append(&name, file.data, file.size);
    const char *path = buffer_string(&name);
    struct stat status;
    int64_t start_ts = SQL_INT(sql, 0, "SELECT start_ts FROM main.processes WHERE process_id = ?",
                               sql_int(process_id));
    return path[0] == '/' && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size > 0 && (size_t)status.st_size < LARGEST_SOURCE &&
           status.st_mtime <= start_ts / SECOND &&
           buffer_read_file(source, path, (size_t)status.st_size) >= 0;
}

enum {
    DEEPEST_NESTING = 100 /* as in Python */
};

struct block {
    size_t indent;
    int64_t loop_head; /* of the innermost loop of the same function that it is or is in */
    size_t loop_indent;
};

static struct block block_at(const char *code, size_t indent, int64_t number, struct block outer)
{
    static const char *const loops[] = {"for ", "while ", "while(", "async for ", NULL};
    static const char *const scopes[] = {"def ", "class ", "async def ", NULL};
    if (starts_with_any(code, loops))
        return (struct block){indent, number, indent};
    if (starts_with_any(code, scopes))
        return (struct block){indent};
    return (struct block){indent, outer.loop_head, outer.loop_indent};
}

static struct source_loop loop_around(const char *source, int64_t line)
{
    struct block blocks[DEEPEST_NESTING + 1] = {0};
    size_t depth = 0;
    int64_t number = 1;
    for (const char *next = source; *next; number++) {
        size_t indent = strspn(next, " \t");
        const char *code = next + indent;
        next = code + strcspn(code, "\n");
        next += *next == '\n';
        if (strchr("\r\n#)]}", *code))
            continue;
        if (number > line) {
            if (blocks[depth].loop_head == 0 || indent <= blocks[depth].loop_indent)
                break;
            continue;
        }
        while (depth > 0 && (blocks[depth].indent >= indent || depth == DEEPEST_NESTING))
            depth--;
        blocks[depth + 1] = block_at(code, indent, number, blocks[depth]);
        depth++;
    }
    return (struct source_loop){true, blocks[depth].loop_head, number};
}

static struct source_loop loop_of_frame(struct survey *survey, int64_t process_id,
                                        const struct stack_frame *frame)
{
    AUTO_BUFFER source = {0};
    if (!read_source(&survey->reader->sql, process_id, frame->file, &source))
        return (struct source_loop){0};
    return loop_around(buffer_string(&source), frame->line);
}

/* ---- The loop of the steps ---- */

struct step_loop {
    struct stack stack; /* in a step; empty if there is none */
    size_t depth;       /* of the loop's frame in that */
    struct source_loop source;
};

/* Its last few steps, without the first, which may hold start-up. */
static const struct sampled_thread *sample_steps(struct survey *survey, int64_t process_id)
{
    ROWS(row, &survey->reader->sql,
         "SELECT min(ts) AS first_ts, max(ts) AS last_ts FROM (SELECT ts FROM main.steps"
         " WHERE process_id = ?1 AND ts > (SELECT min(ts) FROM main.steps WHERE process_id = ?1)"
         " ORDER BY ts DESC LIMIT 20)",
         sql_int(process_id));
    if (!rows_next(row))
        return NULL;
    struct time_range range = {row_int(row, "first_ts") + SAMPLE_SLACK,
                               row_int(row, "last_ts") - SAMPLE_SLACK};
    return survey_thread(survey, process_id, 0, range);
}

/* It is the outermost frame whose line changes, or the innermost loop around that. */
static struct step_loop find_loop(struct survey *survey, int64_t process_id, struct stack inside)
{
    const struct sampled_thread *steps = sample_steps(survey, process_id);
    struct step_loop loop = {steps ? steps->stack : inside};
    if (loop.stack.depth == 0)
        return loop;
    loop.depth = loop.stack.depth - 1;
    if (steps)
        loop.depth = MIN(loop.depth, steps->common_depth);
    if (inside.depth > 0)
        loop.depth = MIN(loop.depth, stacks_common_depth(loop.stack, inside));
    for (size_t depth = loop.depth + 1; depth-- > 0;) {
        struct source_loop source = loop_of_frame(survey, process_id, &loop.stack.frames[depth]);
        if (source.head != 0)
            return (struct step_loop){loop.stack, depth, source};
    }
    return steps ? loop : (struct step_loop){0};
}

struct stack_frame loop_of_steps(struct survey *survey, int64_t process_id, struct stack inside)
{
    struct step_loop loop = find_loop(survey, process_id, inside);
    if (loop.stack.depth == 0)
        return (struct stack_frame){0};
    struct stack_frame frame =
        stack_owner_of((struct stack){loop.stack.frames, loop.depth + 1}).frame;
    if (frame.function_id == loop.stack.frames[loop.depth].function_id && loop.source.head != 0)
        frame.line = loop.source.head;
    return frame;
}

static bool has_left(const struct step_loop *loop, struct stack stack)
{
    size_t common = stacks_common_depth(loop->stack, stack);
    if (common > loop->depth || common >= stack.depth)
        return false;
    const struct stack_frame *was = &loop->stack.frames[common];
    const struct stack_frame *is = &stack.frames[common];
    if (is->function_id != was->function_id)
        return false;
    return common < loop->depth ? is->line > was->line
                                : loop->source.head != 0 && is->line >= loop->source.end;
}

enum departure departure_from_loop(struct survey *survey, const struct sampled_thread *thread,
                                   struct stack inside)
{
    struct step_loop loop = find_loop(survey, thread->process_id, inside);
    if (loop.stack.depth == 0 || inside.depth == 0 || !has_left(&loop, thread->stack) ||
        has_left(&loop, inside))
        return IN_LOOP;
    size_t common = stacks_common_depth(loop.stack, thread->stack);
    for (size_t depth = 0; depth <= common; depth++) {
        const struct stack_frame *frame = &thread->stack.frames[depth];
        struct source_loop outer = loop_of_frame(survey, thread->process_id, frame);
        bool is_pythons = code_kind_of(frame) == CODE_OF_PYTHON;
        if (!is_pythons &&
            (!outer.has_source || (outer.head != 0 && outer.head <= loop.stack.frames[depth].line)))
            return LEFT_LOOP;
    }
    return LEFT_ALL_LOOPS;
}
