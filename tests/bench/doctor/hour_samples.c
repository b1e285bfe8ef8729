/* The stacks of a rank's three threads: its loop, one that pins memory and one that logs. */
#include "tests/bench/doctor/hour.h"

#include <stdlib.h>

#define STANDARD "/usr/lib/python3.11/"
#define PACKAGES "/opt/venv/lib/python3.11/site-packages/"
#define OWN "/opt/gpt/"
#define MODULE_CALL                                                                                \
    {"Module._wrapped_call_impl", PACKAGES "torch/nn/modules/module.py", 1788},                    \
    {                                                                                              \
        "Module._call_impl", PACKAGES "torch/nn/modules/module.py", 1799                           \
    }

enum {
    THREADS = 3,
    DEEPEST = 40,
    LAYERS_OF_LAUNCHER = 6,
    WHOLE_SLOTS = 40, /* all threads are sent so often, and else only those that have moved */
    WAKING_SLOTS = 8, /* a helper is found at work in one of so many */
};

/* A list of them ends with an empty one. A sample is on any of `lines` lines from `line` on. */
struct frame {
    const char *function;
    const char *file;
    uint32_t line;
    uint32_t lines;
};

struct place {
    const char *system_call; /* NULL if it runs */
    struct frame frames[14];
};

static const struct frame script[] = {{"<module>", OWN "train.py", 96}, {0}};
static const struct frame thread_start[] = {
    {"Thread._bootstrap", STANDARD "threading.py", 1002},
    {"Thread._bootstrap_inner", STANDARD "threading.py", 1045},
    {"Thread.run", STANDARD "threading.py", 982},
    {0}};
static const struct frame launcher[] = {{"run_and_report", PACKAGES "hydra/utils.py", 220},
                                        {"<lambda>", PACKAGES "hydra/utils.py", 458},
                                        {"Hydra.run", PACKAGES "hydra/hydra.py", 119},
                                        {"run_job", PACKAGES "hydra/core/utils.py", 186},
                                        {0}};
static const struct frame training[] = {
    {"main", OWN "train.py", 88}, {"run_epoch", OWN "train.py", 61}, {0}};

static const struct place parts[PART_COUNT] = {
    [PART_UPLOAD] = {"clock_nanosleep",
                     {{"train_step", OWN "train.py", 31},
                      {"after_step", OWN "hooks.py", 40},
                      {"refresh_mixture", OWN "hooks.py", 17}}},
    [PART_INPUT] = {"futex",
                    {{"_BaseDataLoaderIter.__next__", PACKAGES "torch/utils/data/dataloader.py",
                      741},
                     {"Queue.get", STANDARD "queue.py", 180},
                     {"Condition.wait", STANDARD "threading.py", 331}}},
    [PART_FORWARD] = {NULL,
                      {{"train_step", OWN "train.py", 34},
                       MODULE_CALL,
                       {"DistributedDataParallel.forward",
                        PACKAGES "torch/nn/parallel/distributed.py", 1927},
                       MODULE_CALL,
                       {"GPT.forward", OWN "model.py", 180, 6},
                       MODULE_CALL,
                       {"Block.forward", OWN "model.py", 100, 50},
                       MODULE_CALL,
                       {"Linear.forward", PACKAGES "torch/nn/modules/linear.py", 134}}},
    [PART_BACKWARD] = {NULL,
                       {{"train_step", OWN "train.py", 36},
                        {"Tensor.backward", PACKAGES "torch/_tensor.py", 647},
                        {"backward", PACKAGES "torch/autograd/__init__.py", 406},
                        {"_engine_run_backward", PACKAGES "torch/autograd/graph.py", 1113}}},
    [PART_OPTIMIZER] = {NULL,
                        {{"train_step", OWN "train.py", 37},
                         {"Optimizer.profile_hook_step.<locals>.wrapper",
                          PACKAGES "torch/optim/optimizer.py", 526},
                         {"Adam.step", PACKAGES "torch/optim/adam.py", 248},
                         {"adam", PACKAGES "torch/optim/adam.py", 970},
                         {"_single_tensor_adam", PACKAGES "torch/optim/adam.py", 400, 100}}},
};

/* Each helper when it is idle, and at work. */
static const struct place helpers[THREADS - 1][2] = {
    {{"poll",
      {{"_pin_memory_loop", PACKAGES "torch/utils/data/_utils/pin_memory.py", 52},
       {"Queue.get", STANDARD "multiprocessing/queues.py", 113},
       {"_PollLikeSelector.select", STANDARD "selectors.py", 415}}},
     {NULL,
      {{"_pin_memory_loop", PACKAGES "torch/utils/data/_utils/pin_memory.py", 52},
       {"do_one_step", PACKAGES "torch/utils/data/_utils/pin_memory.py", 34},
       {"pin_memory", PACKAGES "torch/utils/data/_utils/pin_memory.py", 57, 30}}}},
    {{"futex",
      {{"Reporter.serve", OWN "report.py", 22},
       {"Queue.get", STANDARD "queue.py", 171},
       {"Condition.wait", STANDARD "threading.py", 327}}},
     {"write",
      {{"Reporter.serve", OWN "report.py", 23},
       {"Reporter.append", OWN "report.py", 30, 5},
       {"dump", STANDARD "json/__init__.py", 180}}}},
};

static Profd__Stacks stacks;
static ProtobufCBinaryData strings[THREADS * (2 * DEEPEST + 1)];
static Profd__ThreadStack samples[THREADS];
static Profd__ThreadStack *listed[THREADS];
static uint32_t functions[THREADS][DEEPEST], files[THREADS][DEEPEST], lines[THREADS][DEEPEST];

static uint32_t string_index(const char *text)
{
    uint32_t index = 0;
    while (index < stacks.n_strings && strings[index].data != (const uint8_t *)text)
        index++;
    if (index == stacks.n_strings)
        strings[stacks.n_strings++] = bytes_of(text);
    return index;
}

static void push(Profd__ThreadStack *sample, const struct frame *frames)
{
    for (const struct frame *frame = frames; frame->function; frame++) {
        size_t depth = sample->n_function;
        sample->function[depth] = string_index(frame->function);
        sample->file[depth] = string_index(frame->file);
        sample->line[depth] = frame->line + (uint32_t)(random() % MAX(frame->lines, 1));
        sample->n_function = sample->n_file = sample->n_line = depth + 1;
    }
}

static Profd__ThreadStack *add_sample(uint32_t tid, const struct frame *outermost,
                                      const char *system_call)
{
    size_t index = stacks.n_samples++;
    Profd__ThreadStack *sample = listed[index] = &samples[index];
    profd__thread_stack__init(sample);
    sample->tid = tid;
    sample->name = bytes_of("python");
    sample->state = system_call ? PROFD__THREAD_STATE__BLOCKED : PROFD__THREAD_STATE__ON_CPU;
    sample->system_call = system_call ? string_index(system_call) + 1 : 0;
    sample->function = functions[index];
    sample->file = files[index];
    sample->line = lines[index];
    push(sample, outermost);
    for (int layer = 0; layer < LAYERS_OF_LAUNCHER; layer++)
        push(sample, launcher);
    return sample;
}

/* A rank waits for the others inside the backward pass. */
static void sample_loop(const struct rank *rank, int64_t time)
{
    enum part part = PART_UPLOAD;
    while (time >= rank->part_ends[part])
        part++;
    const struct place *place = &parts[part == PART_WAIT ? PART_BACKWARD : part];
    const char *system_call = part == PART_WAIT ? "futex" : place->system_call;
    Profd__ThreadStack *sample = add_sample(rank->pid, script, system_call);
    push(sample, training);
    push(sample, place->frames);
}

static void sample_helper(const struct rank *rank, uint32_t helper, int64_t slot_number)
{
    int64_t since_work = (slot_number + 3 * (int64_t)helper) % WAKING_SLOTS;
    if (since_work > 1 && !stacks.is_whole)
        return;
    const struct place *place = &helpers[helper][since_work == 0];
    push(add_sample(rank->pid + 2 + helper, thread_start, place->system_call), place->frames);
}

Profd__Batch *samples_of_slot(const struct rank *rank, int64_t slot, int64_t time)
{
    int64_t slot_number = (slot - START) / job.sample_period;
    profd__stacks__init(&stacks);
    stacks.strings = strings;
    stacks.samples = listed;
    stacks.period = (uint64_t)job.sample_period;
    stacks.start = (uint64_t)slot;
    stacks.time = (uint64_t)time;
    stacks.is_whole = slot_number % WHOLE_SLOTS == 0;
    sample_loop(rank, time);
    for (uint32_t helper = 0; helper < THREADS - 1; helper++)
        sample_helper(rank, helper, slot_number);
    static Profd__Batch batch = PROFD__BATCH__INIT;
    batch.stacks = &stacks;
    return &batch;
}
