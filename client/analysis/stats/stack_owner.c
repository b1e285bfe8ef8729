#include "client/analysis/stats/stack_owner.h"

/* ---- Names ---- */

static struct text text_from(struct text text, const char *start)
{
    return (struct text){start, (size_t)(text.data + text.size - start)};
}

/* What follows the folder whose name has `part`; empty if there is none. */
static struct text inside_folder(struct text file, const char *part)
{
    const char *found = memmem(file.data, file.size, part, strlen(part));
    struct text rest = found ? text_from(file, found + strlen(part) - 1) : text_of("");
    const char *slash = memchr(rest.data, '/', rest.size);
    return slash ? text_from(rest, slash + 1) : text_of("");
}

static struct text file_in_package(struct text file)
{
    struct text inside = inside_folder(file, "/site-packages/");
    return inside.size > 0 ? inside : inside_folder(file, "/dist-packages/");
}

struct text file_in_library(struct text file)
{
    struct text inside = file_in_package(file);
    inside = inside.size > 0 ? inside : inside_folder(file, "/lib/python3.");
    inside = inside.size > 0 ? inside : inside_folder(file, "/lib64/python3.");
    return inside.size > 0 ? inside : file;
}

static struct text up_to_any(struct text text, const char *ends)
{
    size_t size = 0;
    while (size < text.size && !strchr(ends, text.data[size]))
        size++;
    return (struct text){text.data, size};
}

struct text library_of_file(struct text file)
{
    struct text inside = file_in_library(file);
    if (inside.size < file.size)
        return up_to_any(inside, "/.");
    const char *slash = memrchr(file.data, '/', file.size);
    return slash ? text_from(file, slash + 1) : file;
}

struct text function_bare_name(struct text function)
{
    const char *dot = memrchr(function.data, '.', function.size);
    return dot ? text_from(function, dot + 1) : function;
}

static bool is_one_of(struct text text, const char *const *names)
{
    while (*names && !text_equal(text, text_of(*names)))
        names++;
    return *names != NULL;
}

bool function_is_comprehension(struct text name)
{
    static const char *const names[] = {"<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>", NULL};
    return is_one_of(name, names);
}

struct text function_as_written(struct text function)
{
    static const char resumed[] = "torch_dynamo_resume_in_";
    struct text name = function_bare_name(function);
    if (text_starts_with(name, resumed)) {
        name = text_from(name, name.data + strlen(resumed));
        const char *number = memrchr(name.data, '_', name.size);
        size_t size = number ? (size_t)(number - name.data) : 0;
        return size > strlen("_at") ? (struct text){name.data, size - strlen("_at")} : function;
    }
    while (name.size < function.size &&
           (function_is_comprehension(name) || text_equal(name, text_of("<locals>")))) {
        function.size -= name.size + 1;
        name = function_bare_name(function);
    }
    return function;
}

/* ---- Frames ---- */

/* One without a file is no function's. */
static bool is_real(const struct stack_frame *frame)
{
    return frame->file.size > 0;
}

enum code_kind code_kind_of(const struct stack_frame *frame)
{
    if (frame->is_users)
        return CODE_OF_USER;
    struct text package = up_to_any(file_in_package(frame->file), "/.");
    if (package.size == 0)
        return CODE_OF_PYTHON;
    return text_equal(package, text_of("torch")) ? CODE_OF_FRAMEWORK : CODE_OF_PACKAGE;
}

bool frame_starts_worker(struct text function, struct text file)
{
    static const char *const files[] = {"multiprocessing/process.py", "multiprocess/process.py",
                                        NULL};
    return text_equal(function_bare_name(function), text_of("_bootstrap")) &&
           is_one_of(file_in_library(file), files);
}

static bool is_for_waiting(const struct stack_frame *frame)
{
    static const char *const libraries[] = {"threading",    "queue",      "multiprocessing",
                                            "multiprocess", "concurrent", "selectors",
                                            "subprocess",   NULL};
    return !frame->is_users && is_one_of(library_of_file(frame->file), libraries);
}

/* A private function or a decorator, whose name says less than that of what it calls. */
static bool is_wrapper(const struct stack_frame *frame)
{
    static const char *const names[] = {"wrapper", "wrapped", "inner", "decorate_context", NULL};
    struct text name = function_bare_name(frame->function);
    return (name.size > 1 && name.data[0] == '_' && name.data[1] != '_') ||
           is_one_of(name, names) ||
           memmem(frame->function.data, frame->function.size, "<locals>", strlen("<locals>")) ||
           memmem(frame->file.data, frame->file.size, "<frozen import", strlen("<frozen import"));
}

/* ---- Stacks ---- */

bool stack_owner_shares_code(const struct stack_owner *owner, const struct stack_frame *frame)
{
    if (owner->kind == CODE_OF_USER)
        return frame->is_users;
    return is_real(frame) && code_kind_of(frame) == owner->kind &&
           (owner->kind != CODE_OF_PACKAGE ||
            text_equal(library_of_file(frame->file), library_of_file(owner->frame.file)));
}

/* All but the frames. */
static struct stack_owner describe(struct stack stack)
{
    struct stack_owner owner = {0};
    const struct stack_frame *innermost = NULL;
    for (size_t index = 0; index < stack.depth; index++) {
        const struct stack_frame *frame = &stack.frames[index];
        if (frame_starts_worker(frame->function, frame->file))
            owner = (struct stack_owner){.first = index, .is_in_worker = true};
        if (!is_real(frame))
            continue;
        innermost = frame;
        enum code_kind kind = owner.kind == CODE_OF_USER ? CODE_OF_USER : code_kind_of(frame);
        if (kind > owner.kind) {
            owner.kind = kind;
            owner.frame = *frame;
        }
    }
    owner.waits_for_others = innermost && is_for_waiting(innermost);
    return owner;
}

/* The top level of what `exec` or `eval` runs, which has no name of its own. */
static bool is_executed_text(const struct stack_frame *frame)
{
    return is_real(frame) && frame->file.data[0] == '<' &&
           text_equal(frame->function, text_of("<module>"));
}

static struct stack_frame find_call(struct stack stack, size_t first)
{
    if (frame_marks_collection(stack_innermost(stack)))
        return *stack_innermost(stack);
    while (first + 1 < stack.depth && is_executed_text(&stack.frames[first]) &&
           is_real(&stack.frames[first + 1]))
        first++;
    for (size_t index = first; index < stack.depth; index++) {
        if (is_real(&stack.frames[index]) && !is_wrapper(&stack.frames[index]))
            return stack.frames[index];
    }
    return first < stack.depth && is_real(&stack.frames[first]) ? stack.frames[first]
                                                                : (struct stack_frame){0};
}

struct stack_owner stack_owner_of(struct stack stack)
{
    struct stack_owner owner = describe(stack);
    for (size_t index = stack.depth; index-- > owner.first;) {
        const struct stack_frame *frame = &stack.frames[index];
        if (stack_owner_shares_code(&owner, frame)) {
            owner.frame = *frame;
            owner.call = find_call(stack, index + 1);
            break;
        }
    }
    return owner;
}

struct stack_owner stack_innermost_owner(struct stack stack)
{
    struct stack_owner owner = describe(stack);
    for (size_t index = owner.first; index < stack.depth; index++) {
        if (is_real(&stack.frames[index]))
            owner.frame = stack.frames[index];
    }
    if (stack.depth > 0 && frame_marks_collection(stack_innermost(stack)))
        owner.call = *stack_innermost(stack);
    return owner;
}
