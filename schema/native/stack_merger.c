#include "schema/native/stack_merger.h"

#include "common/utf8.h"
#include "schema/native/unwind.h"

#include <inttypes.h>
#include <unistd.h>

#define INTERPRETER_LOOP "_PyEval_EvalFrameDefault"

/* A template's name can run to thousands of letters. */
enum {
    LONGEST_NAME = 200
};

/* Its frames, innermost first, are in the merger's `named`. */
struct place {
    size_t first;
    size_t count;
    bool is_loop;
    bool has_name;
};

struct merging {
    struct stack_merger *merger;
    const struct merged_stack *python;
    struct merged_stack merged; /* innermost first */
    struct native_dump dump;
    struct unwound unwound;
    struct place places[MAX_NATIVE_FRAMES];
    const struct dumped_file *interpreter;
    size_t entries[MAX_NATIVE_FRAMES];
    size_t entry_count;
};

static uint32_t number_of(struct stack_merger *merger, const char *text)
{
    return frame_text_number(merger->texts, text_of(text), &merger->named.failed);
}

static const char *short_path(const struct dumped_file *file)
{
    return file->path[0] ? basename(file->path) : "generated code";
}

/* ---- Naming places ---- */

struct naming {
    struct stack_merger *merger;
    const struct dumped_file *file;
    bool is_loop;
};

static void add_symbol(void *context, const struct symbol *symbol)
{
    struct naming *naming = context;
    struct stack_merger *merger = naming->merger;
    AUTO_BUFFER name = {0};
    symbol_append_name(&name, symbol->name);
    char shown[LONGEST_NAME];
    utf8_copy_repaired(shown, sizeof shown, buffer_text(&name));
    naming->is_loop = starts_with(symbol->name, INTERPRETER_LOOP);
    merged_stack_add(&merger->named,
                     (struct merged_frame){FRAME_NATIVE, number_of(merger, shown),
                                           number_of(merger, short_path(naming->file)),
                                           number_of(merger, symbol->file),
                                           (uint32_t)MAX(symbol->line, 0)});
}

static struct place name_place(struct stack_merger *merger, const struct native_frame *frame)
{
    const struct dumped_file *file = frame->file;
    struct naming naming = {merger, file};
    size_t first = merger->named.count;
    if (frame->is_readable)
        symbols_visit(merger->symbols, file->path, file->identity, frame->address, add_symbol,
                      &naming);
    bool has_name = merger->named.count > first;
    if (!has_name) {
        AUTO_BUFFER offset = {0};
        buffer_printf(&offset, "0x%" PRIx64, frame->address);
        add_symbol(&naming, &(struct symbol){.name = buffer_string(&offset)});
    }
    return (struct place){first, merger->named.count - first, naming.is_loop, has_name};
}

/* One look through a large library's symbols takes milliseconds, and ranks share their places. */
static struct place place_of(struct stack_merger *merger, const struct native_frame *frame)
{
    if (merger->places.value_size == 0)
        merger->places = HASH_MAP_OF(struct place);
    uint64_t file = (uint64_t)number_of(merger, frame->file->identity) << 32 |
                    number_of(merger, short_path(frame->file));
    struct place *place =
        hash_map_put(&merger->places, MAP_KEY(file, frame->address << 1 | frame->is_readable));
    merger->named.failed |= !place;
    if (place && place->count == 0)
        *place = name_place(merger, frame);
    return place ? *place : (struct place){0};
}

/* ---- The interpreter ---- */

static bool is_pythons_own(const struct dumped_file *file)
{
    return starts_with(basename(file->path), "python") ||
           starts_with(basename(file->path), "libpython");
}

static bool text_starts_with_any(struct text text, const char *const *prefixes)
{
    char start[32] = "";
    memcpy(start, text.data, MIN(text.size, sizeof start - 1));
    return starts_with_any(start, prefixes);
}

/* What only passes a call on, or starts the interpreter. */
static bool is_plumbing(struct text function)
{
    static const char *const prefixes[] = {"0x",
                                           "_PyEval_",
                                           "PyEval_Eval",
                                           "PyObject_Call",
                                           "PyObject_Vectorcall",
                                           "_PyObject_",
                                           "PyVectorcall_",
                                           "_PyVectorcall",
                                           "_PyFunction_",
                                           "PyCFunction_",
                                           "_Py_Vectorc",
                                           "_Py_BuiltinC",
                                           "_Py_CallBuilt",
                                           "_PyCallMethod",
                                           "cfunction_",
                                           "method_",
                                           "slot_",
                                           "wrap",
                                           "call_",
                                           "do_call",
                                           "trace_call",
                                           "type_call",
                                           "vectorcall",
                                           "_TAIL_CALL",
                                           "pymain_",
                                           "Py_RunMain",
                                           "Py_BytesMain",
                                           "PyRun_",
                                           "_PyRun_",
                                           "pyrun_",
                                           "run_eval_cod",
                                           "run_mod",
                                           NULL};
    return text_starts_with_any(function, prefixes);
}

/* In a stripped file, the seldom used part of the loop has no name. */
static bool may_be_loop(const struct merging *merging, size_t index)
{
    const struct native_frame *frame = &merging->unwound.frames[index];
    return frame->is_piece && !merging->places[index].has_name &&
           (frame->file == merging->interpreter || is_pythons_own(frame->file));
}

static void read_entries(struct merging *merging)
{
    size_t least = 0;
    for (char *text = (char *)merging->dump.entries; *text == ' ';) {
        char *start = text;
        size_t entry = strtoull(start, &text, 16);
        if (text == start || entry < least || entry >= merging->python->count ||
            merging->entry_count == MAX_NATIVE_FRAMES)
            break;
        merging->entries[merging->entry_count++] = entry;
        least = entry + 1;
    }
}

/* Marks the calls of the loop. Gives how many of the C frames, from the innermost on, have a
 * certain place among Python's. */
static size_t match_loops(struct merging *merging)
{
    const struct unwound *unwound = &merging->unwound;
    size_t named = 0;
    size_t doubtful = 0;
    size_t first_doubtful = unwound->count;
    size_t first_of_any = unwound->count;
    for (size_t index = unwound->count; index-- > 0;) {
        named += merging->places[index].is_loop;
        doubtful += may_be_loop(merging, index);
        first_doubtful = may_be_loop(merging, index) ? index : first_doubtful;
        first_of_any = merging->places[index].is_loop ? index : MIN(first_of_any, first_doubtful);
    }
    if (unwound->end != UNWOUND_WHOLLY)
        return named <= merging->entry_count ? first_doubtful : first_of_any;
    if (named == merging->entry_count)
        return unwound->count;
    if (named + doubtful != merging->entry_count)
        return first_of_any;
    for (size_t index = 0; index < unwound->count; index++)
        merging->places[index].is_loop |= may_be_loop(merging, index);
    return unwound->count;
}

/* ---- Merging ---- */

static void add_python(struct merging *merging, size_t from, size_t to)
{
    while (to > from)
        merged_stack_add(&merging->merged, merging->python->items[--to]);
}

/* It wraps some of the job's functions, and only passes their calls on. */
static bool is_profds_module(const struct dumped_file *file)
{
    return ends_with(file->path, "/profd/_native.abi3.so");
}

/* Below the innermost Python frame, the interpreter's own functions say what it is waiting for. */
static void add_native(struct merging *merging, size_t index, bool is_below_python)
{
    const struct stack_merger *merger = merging->merger;
    const struct dumped_file *file = merging->unwound.frames[index].file;
    bool has_python = merging->python->count > 0;
    if (has_python && (is_profds_module(file) || (!is_below_python && is_pythons_own(file))))
        return;
    bool is_interpreter = has_python && (file == merging->interpreter || is_pythons_own(file));
    const struct place *place = &merging->places[index];
    for (size_t named = place->first; named < place->first + place->count; named++) {
        struct merged_frame frame = merger->named.items[named];
        if (!is_interpreter || !is_plumbing(frame_text(merger->texts, frame.function)))
            merged_stack_add(&merging->merged, frame);
    }
}

/* Above all Python, a plain interpreter has only what starts a thread. */
static bool is_start_of_thread(const struct dumped_file *file)
{
    static const char *const libraries[] = {"libc.so",          "libc-", "libpthread", "ld-musl",
                                            "libprofd_preload", NULL};
    return starts_with_any(basename(file->path), libraries);
}

static void add_gap(struct merging *merging, bool is_unmatched)
{
    const struct unwound *unwound = &merging->unwound;
    AUTO_BUFFER text = {0};
    if (is_unmatched)
        buffer_append_string(&text, "[C frames further out have no certain place among Python's]");
    else if (unwound->end == UNWOUND_TO_OTHER_FILE)
        buffer_printf(&text, "[C frames are missing: %s is not on this host as it was]",
                      unwound->frames[unwound->count - 1].file->path);
    else
        buffer_append_string(&text, "[C frames are missing: the next one's caller is not known]");
    merged_stack_add(
        &merging->merged,
        (struct merged_frame){FRAME_GAP, number_of(merging->merger, buffer_string(&text))});
}

static void interleave(struct merging *merging)
{
    const struct unwound *unwound = &merging->unwound;
    size_t python_count = merging->python->count;
    size_t certain = python_count > 0 ? match_loops(merging) : unwound->count;
    size_t left = python_count;
    size_t calls_left = merging->entry_count;
    for (size_t index = 0; index < certain; index++) {
        if (merging->places[index].is_loop && calls_left > 0) {
            size_t entry = merging->entries[--calls_left];
            add_python(merging, entry, left);
            left = entry;
        } else if (python_count == 0 || left > 0 ||
                   !is_start_of_thread(unwound->frames[index].file)) {
            add_native(merging, index, left == python_count);
        }
    }
    if (certain < unwound->count || (unwound->end != UNWOUND_WHOLLY && (left > 0 || !python_count)))
        add_gap(merging, certain < unwound->count);
    add_python(merging, 0, left);
}

/* The build must be the same either way, so another process with that pid does no harm. */
static void look_in_container(struct merging *merging, pid_t pid, struct buffer *paths)
{
    struct symbols *symbols = merging->merger->symbols;
    for (size_t index = 0; pid > 0 && index < merging->dump.file_count; index++) {
        struct dumped_file *file = &merging->dump.files[index];
        if (file->path[0] != '/' || symbols_module(symbols, file->path, file->identity))
            continue;
        buffer_printf(&paths[index], "/proc/%d/root%s", pid, file->path);
        const char *path = buffer_string(&paths[index]);
        if (access(path, R_OK) == 0 && symbols_module(symbols, path, file->identity))
            file->path = path;
    }
}

static void merge(struct merging *merging, pid_t pid)
{
    size_t file_count = merging->dump.file_count;
    AUTO_FREE struct buffer *paths = calloc(file_count + 1, sizeof *paths);
    if (paths)
        look_in_container(merging, pid, paths);
    unwind(merging->merger->symbols, &merging->dump, &merging->unwound);
    for (size_t index = 0; index < merging->unwound.count; index++) {
        merging->places[index] = place_of(merging->merger, &merging->unwound.frames[index]);
        if (merging->places[index].is_loop)
            merging->interpreter = merging->unwound.frames[index].file;
    }
    read_entries(merging);
    interleave(merging);
    for (size_t index = 0; paths && index < file_count; index++)
        buffer_free(&paths[index]);
}

void stack_merger_start(struct stack_merger *merger, struct stack python,
                        struct merged_stack *merged)
{
    merged->count = 0;
    for (size_t index = 0; index < python.depth; index++) {
        const struct stack_frame *frame = &python.frames[index];
        merged_stack_add_python(merged, merger->texts, frame->function, frame->file, frame->line);
    }
}

void stack_merge(struct stack_merger *merger, struct text native, pid_t pid,
                 struct merged_stack *stack)
{
    AUTO_FREE struct merging *merging = calloc(1, sizeof *merging);
    stack->failed |= !merging;
    if (!merging)
        return;
    merging->merger = merger;
    merging->python = stack;
    stack->failed |= !native_dump_parse(&merging->dump, native);
    if (!stack->failed && merging->dump.machine) {
        merge(merging, pid);
        stack->count = 0;
        while (merging->merged.count > 0)
            merged_stack_add(stack, merging->merged.items[--merging->merged.count]);
        stack->failed |= merging->merged.failed || merger->named.failed;
    }
    merged_stack_free(&merging->merged);
    native_dump_free(&merging->dump);
}

void stack_merger_free(struct stack_merger *merger)
{
    hash_map_free(&merger->places);
    merged_stack_free(&merger->named);
}
