#include "client/analysis/doctor/site_words.h"

#include "client/analysis/doctor/rule.h"
#include "client/analysis/stats/functions.h"
#include "client/analysis/stats/stack_owner.h"

static bool is_users_part(const struct code_site *site)
{
    return site->part == PART_USER_CODE || site->part == PART_LOGGING;
}

enum cause site_cause(const struct code_site *site)
{
    static const enum cause of_part[PART_END] = {
        [PART_USER_CODE] = CAUSE_USER_CODE,
        [PART_INPUT] = CAUSE_INPUT,
        [PART_FORWARD] = CAUSE_MODEL,
        [PART_BACKWARD] = CAUSE_MODEL,
        [PART_OPTIMIZER] = CAUSE_MODEL,
        [PART_COMMUNICATION] = CAUSE_COMMUNICATION,
        [PART_CHECKPOINT] = CAUSE_CHECKPOINT,
        [PART_EVALUATION] = CAUSE_EVALUATION,
        [PART_LOGGING] = CAUSE_LOGGING,
        [PART_GARBAGE_COLLECTION] = CAUSE_GARBAGE_COLLECTION,
        [PART_COMPILATION] = CAUSE_RECOMPILATION,
        [PART_WAITING_FOR_GIL] = CAUSE_GIL,
    };
    if (is_users_part(site) && site->activity == ACTIVITY_NETWORK)
        return CAUSE_NETWORK;
    if (is_users_part(site) && site->activity == ACTIVITY_SYNCHRONISES)
        return CAUSE_SYNCHRONISATION;
    return of_part[site->part];
}

void frame_describe_briefly(struct buffer *text, const struct stack_frame *frame)
{
    struct text function = function_as_written(frame->function);
    buffer_append(text, function.data, function.size);
    if (frame->file.size == 0)
        return;
    struct stack_frame placed = *frame;
    placed.is_users = file_is_users(frame->file);
    buffer_append_string(text, " (");
    function_describe_place(text, &placed);
    buffer_append_byte(text, ')');
}

static const char *phrase_of(const struct code_site *site)
{
    static const char *const of_activity[] = {
        [ACTIVITY_COMPUTES] = "computing",
        [ACTIVITY_OPERATORS] = "in PyTorch's operators",
        [ACTIVITY_SYNCHRONISES] = "synchronising to read tensors' values, as with .item(),",
        [ACTIVITY_SLEEPS] = "sleeping",
        [ACTIVITY_NETWORK] = "on a network call",
        [ACTIVITY_FILES] = "reading or writing",
        [ACTIVITY_CHILD] = "waiting for a child process",
        [ACTIVITY_WAITS] = "waiting, as for a lock or a thread,",
    };
    static const char *const of_part[PART_END] = {
        [PART_START_UP] = "importing or starting up",
        [PART_INPUT] = "waiting for input",
        [PART_FORWARD] = "in the forward pass",
        [PART_BACKWARD] = "in the backward pass",
        [PART_OPTIMIZER] = "in the optimizer",
        [PART_COMMUNICATION] = "in communication",
        [PART_WAITING_FOR_RANK] = "waiting for another rank",
        [PART_CHECKPOINT] = "saving checkpoints",
        [PART_EVALUATION] = "on evaluation",
        [PART_LOGGING] = "on logging",
        [PART_GARBAGE_COLLECTION] = "in Python's garbage collection",
        [PART_COMPILATION] = "compiling",
        [PART_WAITING_FOR_CPU] = "waiting for a CPU",
        [PART_WAITING_FOR_GIL] = "waiting for the GIL",
        [PART_SHUT_DOWN] = "shutting down",
        [PART_NOT_SEEN] = "that no sample shows",
    };
    if (site->part == PART_LOGGING && site->activity == ACTIVITY_NETWORK)
        return "on logging by a network call";
    if (site->part == PART_USER_CODE && site->depth == 0)
        return site->span ? "" : "outside any span";
    bool goes_by_activity = site->part == PART_USER_CODE ||
                            (is_users_part(site) && site->activity == ACTIVITY_SYNCHRONISES);
    return goes_by_activity ? of_activity[site->activity] : of_part[site->part];
}

void site_describe(struct buffer *text, const struct code_site *site)
{
    const char *phrase = phrase_of(site);
    buffer_append_string(text, phrase);
    if (site->depth == 0) {
        append_quoted(text, phrase[0] ? " in " : "in ", site->span ? site->span : "");
        return;
    }
    buffer_append_string(text, " in ");
    frame_describe_briefly(text, &site->frame);
    if (site->call.file.size > 0) {
        struct text library = library_of_file(site->call.file);
        buffer_printf(text, ", which calls %.*s of %.*s", (int)site->call.function.size,
                      site->call.function.data, (int)library.size, library.data);
    }
    /* A small helper has many callers. */
    if (is_users_part(site) && site->branch + 1 < site->depth &&
        !text_equal(function_as_written(site->path[site->branch].function),
                    function_as_written(site->frame.function))) {
        buffer_append_string(text, ", under ");
        frame_describe_briefly(text, &site->path[site->branch]);
    }
}

static const char *advice_for_code(const struct code_site *site)
{
    if (site->depth == 0)
        return "";
    switch (site->activity) {
    case ACTIVITY_SLEEPS:
        return "take that wait out of the loop, or move the work to a background thread";
    case ACTIVITY_FILES:
    case ACTIVITY_CHILD:
        return "do that less often, or in a background thread";
    case ACTIVITY_WAITS:
        return "see what the other threads do at that time, and hold up the loop for less of it";
    default:
        return "do less of that work, do it less often, or move it to another process";
    }
}

static const char *advice_for_input(const struct code_site *site)
{
    if (site->is_in_data_loader && site->trainer == TRAINER_TRANSFORMERS)
        return "raise dataloader_num_workers, or make each sample cheaper: tokenize and transform "
               "the data once beforehand";
    if (site->waits_for_workers)
        return "give the DataLoader more num_workers, or make each sample cheaper: decode and "
               "transform the data once beforehand, and keep it on a local disk";
    if (site->is_in_data_loader)
        return "the DataLoader has no workers, so give it num_workers, with "
               "persistent_workers=True";
    return "make batches ahead of the step, in a DataLoader with num_workers or in the background, "
           "or prepare the data once beforehand";
}

const char *cause_advice(enum cause cause, const struct code_site *site)
{
    static const char *const of_workers[TRAINER_END] = {
        "keep the workers between epochs, with DataLoader(persistent_workers=True)",
        "keep the workers between epochs, with dataloader_persistent_workers=True",
        "keep the workers between epochs, with DataLoader(persistent_workers=True)"};
    static const char *const of_checkpoints[TRAINER_END] = {
        "save less often, or in the background, as torch.distributed.checkpoint.async_save does",
        "save less often, by raising save_steps, or save less, with save_only_model=True",
        "save less often, by raising ModelCheckpoint's every_n_train_steps, or in the background, "
        "with AsyncCheckpointIO"};
    static const char *const of_evaluation[TRAINER_END] = {
        "evaluate less often, or on fewer samples",
        "evaluate less often, by raising eval_steps, or on fewer samples",
        "validate less often, by raising val_check_interval, or less, with limit_val_batches"};
    static const char *const of_logging[TRAINER_END] = {
        "log less often, or from a background thread",
        "log less often, by raising logging_steps, or from a background thread",
        "log less often, by raising log_every_n_steps, or from a background thread"};
    switch (cause) {
    case CAUSE_USER_CODE:
        return advice_for_code(site);
    case CAUSE_INPUT:
        return advice_for_input(site);
    case CAUSE_WORKER_RESTART:
        return of_workers[site->trainer];
    case CAUSE_CHECKPOINT:
        return of_checkpoints[site->trainer];
    case CAUSE_EVALUATION:
        return of_evaluation[site->trainer];
    case CAUSE_LOGGING:
        return of_logging[site->trainer];
    case CAUSE_NETWORK:
        return "make that call from a background thread, or less often and in batches";
    case CAUSE_SYNCHRONISATION:
        return "keep the sums in tensors, and read them once, or only when they are logged; each "
               ".item() also waits for the GPU";
    case CAUSE_GARBAGE_COLLECTION:
        return "call gc.freeze() once the data is loaded, so that collections have less to go "
               "through; make fewer objects on that line, or if it calls gc.collect(), do that "
               "less often";
    case CAUSE_GIL:
        return "move that thread's work to another process, or into code that releases the GIL";
    default:
        return "";
    }
}
