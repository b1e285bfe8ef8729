/* The site of a stack sample. Libraries' frames say most, then what kind of function the user's is,
 * and last its name. */
#include "client/analysis/account/books.h"
#include "client/analysis/account/library_frames.h"
#include "client/analysis/stats/stack_owner.h"
#include "schema/rows/name_words.h"

enum {
    MOST_PATH_DEPTH = 32
};

struct function_role {
    bool is_known;
    struct library_role of_library;
    enum part by_words;
    bool is_training_step;
};

static struct function_role role_of(struct account *account, const struct stack_frame *frame)
{
    struct function_role *role =
        hash_map_put(&account->books->library_roles, MAP_KEY(frame->function_id, 0));
    if (!books_check(account, role))
        return (struct function_role){0};
    if (role->is_known)
        return *role;
    struct text name = function_bare_name(frame->function);
    *role = (struct function_role){true, .by_words = part_by_words(name),
                                   .is_training_step = name_is_training(name)};
    if (text_equal(name, text_of("__next__")))
        role->by_words = PART_INPUT;
    if (!frame->is_users)
        role->of_library = library_role_of(frame);
    return *role;
}

void stack_prepare(struct account *account)
{
    account->books->library_roles = HASH_MAP_OF(struct function_role);
    account->books->loop_functions = HASH_MAP_OF(bool);
}

void stack_note_loop(struct account *account, struct stack stack)
{
    size_t outer = stack.depth;
    while (outer-- > 0) {
        struct library_role role = role_of(account, &stack.frames[outer]).of_library;
        if (role.part == PART_BACKWARD || role.part == PART_OPTIMIZER || role.runs_the_loop)
            break;
    }
    for (size_t index = 0; outer < stack.depth && index < outer; index++)
        books_check(account, hash_map_put(&account->books->loop_functions,
                                          MAP_KEY(stack.frames[index].function_id, 0)));
}

bool account_has_seen_training(const struct account *account)
{
    return account->books->loop_functions.count > 0;
}

static bool is_of_loop(const struct account *account, const struct stack_frame *frame)
{
    return hash_map_get(&account->books->loop_functions, MAP_KEY(frame->function_id, 0));
}

/* What has been learnt from the frames so far, going inwards. */
struct descent {
    struct code_site site;
    struct stack_frame path[MOST_PATH_DEPTH];
    bool has_left_loop;       /* one of the user's frames is not the loop's own */
    enum part innermost_part; /* that a library's frame has had, whatever it is within */
    bool is_in_context;
    bool is_under_library; /* the last frame was a library's */
    bool is_under_trainer; /* no frame of the user's has followed that of a library's loop */
};

static void enter_library(struct descent *descent, struct library_role role)
{
    struct code_site *site = &descent->site;
    site->part = part_within(site->part, role.part);
    descent->innermost_part = role.part != PART_USER_CODE ? role.part : descent->innermost_part;
    site->activity = site->activity == ACTIVITY_COMPUTES ? role.activity : site->activity;
    site->is_in_data_loader |= role.is_data_loader;
    site->waits_for_workers |= role.waits_for_workers;
    site->waits_for_queue |= role.takes_from_queue;
    descent->is_in_context = role.makes_context;
    descent->is_under_library = true;
    descent->is_under_trainer |= role.runs_the_loop != TRAINER_NONE;
    site->trainer = MAX(site->trainer, role.runs_the_loop);
}

/* A short recording may have no sample that shows which functions are the loop's. */
static bool feeds_loop(const struct account *account, const struct descent *descent,
                       const struct stack_frame *frame)
{
    return frame->is_generator && !descent->is_in_context &&
           !text_equal(function_bare_name(frame->function), text_of("<genexpr>")) &&
           (!descent->has_left_loop || !account_has_seen_training(account));
}

/* An optimizer calls a closure, and Lightning the user's step through one and through DDP. */
static bool returns_to_loop(const struct descent *descent, const struct stack_frame *frame,
                            bool is_training_step)
{
    if (!descent->is_under_library || !part_is_model(descent->site.part))
        return false;
    return is_training_step || (descent->site.part == PART_OPTIMIZER &&
                                !text_equal(function_bare_name(frame->function), text_of("step")));
}

static void enter_users(const struct account *account, struct descent *descent,
                        const struct stack_frame *frame, struct function_role role)
{
    struct code_site *site = &descent->site;
    bool is_loops = site->depth == 0 || is_of_loop(account, frame);
    if (returns_to_loop(descent, frame, role.is_training_step))
        site->part = PART_USER_CODE;
    if (site->part == PART_USER_CODE && !is_loops)
        site->part = feeds_loop(account, descent, frame) ? PART_INPUT : role.by_words;
    site->is_in_training_step |= role.is_training_step;
    site->is_in_loop = is_loops && !descent->has_left_loop;
    site->waits_for_queue = false;
    site->activity = ACTIVITY_COMPUTES;
    site->depth = MIN(site->depth + 1, MOST_PATH_DEPTH);
    descent->path[site->depth - 1] = *frame;
    site->depth_outside_model =
        descent->innermost_part == PART_FORWARD ? site->depth_outside_model : site->depth;
    site->branch = descent->has_left_loop ? site->branch : site->depth - 1;
    descent->has_left_loop |= !is_loops;
    descent->is_in_context = descent->is_under_library = descent->is_under_trainer = false;
}

static enum part final_part(enum part of_stack, const struct sighted *sighted)
{
    if (sighted->state == STATE_WAITING_FOR_CPU)
        return PART_WAITING_FOR_CPU;
    enum part part = part_within(sighted->phase, of_stack);
    if (sighted->is_before_training)
        return part == PART_COMPILATION || part == PART_EVALUATION || part == PART_FORWARD ||
                       part == PART_BACKWARD
                   ? part
                   : PART_START_UP;
    return sighted->state == STATE_WAITING_FOR_GIL ? PART_WAITING_FOR_GIL : part;
}

static enum activity final_activity(enum activity of_stack, const struct sighted *sighted)
{
    if (sighted->state != STATE_BLOCKED)
        return of_stack == ACTIVITY_WAITS ? ACTIVITY_COMPUTES : of_stack;
    return of_stack != ACTIVITY_COMPUTES ? of_stack : activity_of_system_call(sighted->system_call);
}

uint32_t site_of_stack(struct account *account, const struct sighted *sighted)
{
    struct stack stack = sighted->stack;
    struct stack_owner owner = stack_owner_of(stack);
    struct descent descent = {0};
    const struct stack_frame *innermost = NULL;
    for (size_t index = owner.first; index < stack.depth; index++) {
        const struct stack_frame *frame = &stack.frames[index];
        struct function_role role = role_of(account, frame);
        innermost = frame->file.size > 0 ? frame : innermost;
        if (!frame->is_users)
            enter_library(&descent, role.of_library);
        if (owner.kind >= CODE_OF_PACKAGE && stack_owner_shares_code(&owner, frame))
            enter_users(account, &descent, frame, role);
    }
    struct code_site site = descent.site;
    site.path = descent.path;
    site.part = final_part(site.part, sighted);
    site.activity = final_activity(site.activity, sighted);
    site.is_marked = part_is_phase(sighted->phase);
    /* No pass needs to sleep or to call anyone. */
    if (site.part == PART_FORWARD && site.depth > site.depth_outside_model &&
        activity_is_blocked(site.activity) && site.activity != ACTIVITY_WAITS) {
        site.part = PART_USER_CODE;
        site.is_in_training_step = true;
    }
    if (site.part == PART_START_UP || site.part == PART_SHUT_DOWN)
        return site_of_part(account, site.part);
    site.frame = site.depth > 0 ? owner.frame : site.frame;
    if (site.part == PART_USER_CODE || site.part == PART_LOGGING)
        site.call = descent.is_under_trainer && innermost ? *innermost : owner.call;
    return site_number(account, site);
}
