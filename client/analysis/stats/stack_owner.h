/*
 * Which function a sample counts for: the innermost of the user's own. Where a stack has none, as
 * when the program was installed with pip, its outermost package stands in for the user's code.
 */
#pragma once

#include "schema/session/samples.h"

/* From the least like the user's code to the most. */
enum code_kind {
    CODE_OF_PYTHON,
    CODE_OF_FRAMEWORK, /* PyTorch, which calls the program's code in workers and hooks */
    CODE_OF_PACKAGE,
    CODE_OF_USER,
};

enum code_kind code_kind_of(const struct stack_frame *frame);

/* Its texts last as long as those of the frames. */
struct stack_owner {
    struct stack_frame frame; /* its `function_id` is 0 if the stack has no frames */
    struct stack_frame call; /* the library's function that it called, or a collection; or zeroed */
    enum code_kind kind;
    size_t first;          /* a forked worker has its parent's frames before this one */
    bool is_in_worker;     /* that `multiprocessing` started */
    bool waits_for_others; /* if it is blocked: it is in a queue, lock or pool of Python's */
};

struct stack_owner stack_owner_of(struct stack stack);

/* The same, but with the innermost function for its owner, whoever wrote that. */
struct stack_owner stack_innermost_owner(struct stack stack);

/* Whether the frame is of the same code as the owner's: the user's, or that package's. */
bool stack_owner_shares_code(const struct stack_owner *owner, const struct stack_frame *frame);

/* Whether a worker of `multiprocessing` begins with this frame. */
bool frame_starts_worker(struct text function, struct text file);

/* The path of a library's file from where Python imports it, and else the whole path. */
struct text file_in_library(struct text file);

/* Such as "torch" or "queue". */
struct text library_of_file(struct text file);

/* Of a bare name. A generator expression is one too. */
bool function_is_comprehension(struct text name);

/* The function that has its code in the source, for a comprehension or a piece that torch.compile
 * resumes in. Any other is itself. */
struct text function_as_written(struct text function);

/* Without the class or function around it. */
struct text function_bare_name(struct text function);
