#include "schema/rows/name_words.h"

#include <ctype.h>

/* In lower case, with a space on either side, so that it can be looked for in a list. */
struct word {
    char text[32];
};

/* Words end at whatever is no letter, and before a capital that follows a small letter. */
static bool take_word(struct text name, size_t *at, struct word *word)
{
    const unsigned char *letters = (const unsigned char *)name.data;
    while (*at < name.size && !isalpha(letters[*at]))
        ++*at;
    *word = (struct word){" "};
    size_t size = 1;
    for (; *at < name.size && isalpha(letters[*at]); ++*at) {
        if (size > 1 && isupper(letters[*at]) && islower(letters[*at - 1]))
            break;
        if (size + 2 < sizeof word->text)
            word->text[size++] = (char)tolower(letters[*at]);
    }
    word->text[size] = ' ';
    return size > 1;
}

static size_t count_words(struct text name, const char *list)
{
    size_t count = 0;
    struct word word;
    for (size_t at = 0; take_word(name, &at, &word);)
        count += !list || strstr(list, word.text);
    return count;
}

/* Whether it has one of the `keys`, and no word but those and the `others`. */
static bool is_made_of(struct text name, const char *keys, const char *others)
{
    size_t found = count_words(name, keys);
    return found > 0 && found + count_words(name, others) == count_words(name, NULL);
}

#define INPUT " data input inputs loader dataloader dataload dataloading dataset "
#define BATCH " batch batches minibatch sample samples "
#define GETTING " load loading wait waiting next get fetch fetching read reading make prepare "
#define FILLING " for on the a of from train training time iter fn "
#define DOING " do run maybe if needed the fn loop epoch step model one "

/* `batch` alone is as likely to be all the work on one. */
static bool is_input(struct text name)
{
    return is_made_of(name, INPUT " collate collator ", BATCH GETTING FILLING) ||
           (is_made_of(name, BATCH, GETTING FILLING) && count_words(name, GETTING) > 0);
}

static bool is_logging(struct text name)
{
    return count_words(name, " log logs logging logger metrics telemetry tensorboard wandb ") > 0 &&
           count_words(name, " prob probs softmax likelihood det sum exp var mel scale loop with"
                             " and ") == 0;
}

enum part part_by_words(struct text name)
{
    if (is_made_of(name, " save checkpoint checkpoints ckpt snapshot ",
                   DOING " write dump state weights training "))
        return PART_CHECKPOINT;
    if (is_made_of(name, " eval evaluate evaluation validate validation val valid test ", DOING))
        return PART_EVALUATION;
    if (is_made_of(name, " estimate ", " loss val ") && count_words(name, " loss ") > 0)
        return PART_EVALUATION;
    if (is_input(name))
        return PART_INPUT;
    return is_logging(name) ? PART_LOGGING : PART_USER_CODE;
}

static enum part part_of_phase(struct text name)
{
    for (enum part part = 0; part < PART_END; part++) {
        if (text_equal(name, text_of(part_name(part))))
            return part;
    }
    return PART_USER_CODE;
}

static enum part part_by_prefix(struct text name)
{
    static const struct {
        const char *prefix;
        enum part part;
    } known[] = {
        {"enumerate(DataLoader)", PART_INPUT},
        {"enumerate(DataPipe)", PART_INPUT},
        {"autograd::engine::", PART_BACKWARD},
        {"Optimizer.", PART_OPTIMIZER},
        {"c10d::", PART_COMMUNICATION},
        {"_c10d_functional::", PART_COMMUNICATION},
        {"record_param_comms", PART_COMMUNICATION},
        {"DistributedDataParallel.forward", PART_FORWARD},
        {"nn.Module: ", PART_FORWARD},
    };
    for (size_t index = 0; index < COUNT_OF(known); index++) {
        if (text_starts_with(name, known[index].prefix))
            return known[index].part;
    }
    return PART_USER_CODE;
}

/* Only a span can be named so. A function's place in the stack says it better. */
static enum part part_of_step(struct text name)
{
    static const char *const others = " pass step update the run ";
    if (is_made_of(name, " forward fwd ", others))
        return PART_FORWARD;
    if (is_made_of(name, " backward bwd ", others))
        return PART_BACKWARD;
    if (is_made_of(name, " optimizer optimiser optim ", others))
        return PART_OPTIMIZER;
    bool is_collective =
        is_made_of(name, " allreduce allgather alltoall barrier broadcast ", "") ||
        (count_words(name, NULL) > 1 && is_made_of(name, " all reduce ", " gather scatter to "));
    return is_collective ? PART_COMMUNICATION : PART_USER_CODE;
}

enum part part_of_span(struct text name, struct text category)
{
    if (text_equal(category, text_of(PHASE_CATEGORY)))
        return part_of_phase(name);
    if (text_equal(category, text_of("gc")))
        return PART_GARBAGE_COLLECTION;
    if (text_equal(category, text_of("module")))
        return PART_FORWARD;
    enum part part = part_by_prefix(name);
    if (part != PART_USER_CODE || text_equal(category, text_of("cpu_op")))
        return part;
    if (is_made_of(category, INPUT, ""))
        return PART_INPUT;
    part = part_of_step(name);
    return part != PART_USER_CODE ? part : part_by_words(name);
}

struct span_role span_role_by_name(struct text name, struct text category)
{
    return (struct span_role){
        true,
        part_of_span(name, category),
        .is_phase = text_equal(category, text_of(PHASE_CATEGORY)),
        .is_operator = text_equal(category, text_of("cpu_op")),
        .is_frame = text_starts_with(name, "ProfilerStep#"),
        .synchronises = text_equal(name, text_of("aten::_local_scalar_dense")) ||
                        text_equal(name, text_of("aten::nonzero")),
    };
}

bool name_is_training(struct text name)
{
    return (is_made_of(name, " step batch iteration ", " train training one do run ") &&
            count_words(name, " train training ") > 0) ||
           text_equal(name, text_of("compute_loss"));
}

bool name_is_idle(struct text name)
{
    return count_words(name,
                       " wait waiting await idle sleep sleeping poll select epoll accept listen"
                       " park queue dequeue pop get put take next recv receive ") > 0;
}
