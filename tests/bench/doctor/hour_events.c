/* A step of DistributedDataParallel, with the spans, flows and arguments that PyTorch's has. */
#include "tests/bench/doctor/hour.h"

#include <stdio.h>
#include <stdlib.h>

#define BACKWARD_OF(node) "autograd::engine::evaluate_function: " node, node

enum {
    ROOM = 32768,
    MOST_NAMES = 4096,
    SHAPES = 40,
    NODES = 56,
    BUCKETS = 4,
    UPDATES = 64,
    BUCKET_BYTES = 25 << 20,
    FORWARD_TIME = 500 * MICROSECOND, /* of one node */
    BACKWARD_TIME = 2 * FORWARD_TIME,
    UPDATE_TIME = 150 * MICROSECOND,
    INPUT_TIME = MILLISECOND,
    TRANSFER_TIME = 2 * MILLISECOND,
};

static const struct layer {
    const char *call, *inner_call, *evaluation, *node, *gradient;
} layers[] = {
    {"aten::layer_norm", "aten::native_layer_norm", BACKWARD_OF("NativeLayerNormBackward0"),
     "aten::native_layer_norm_backward"},
    {"aten::linear", "aten::addmm", BACKWARD_OF("AddmmBackward0"), "aten::mm"},
    {"aten::matmul", "aten::bmm", BACKWARD_OF("BmmBackward0"), "aten::bmm"},
    {"aten::softmax", "aten::_softmax", BACKWARD_OF("SoftmaxBackward0"),
     "aten::_softmax_backward_data"},
    {"aten::dropout", "aten::mul", BACKWARD_OF("MulBackward0"), "aten::mul"},
    {"aten::gelu", "aten::empty", BACKWARD_OF("GeluBackward0"), "aten::gelu_backward"},
    {"aten::reshape", "aten::view", BACKWARD_OF("ViewBackward0"), "aten::reshape"},
};

static const char *const updates[] = {"aten::add_", "aten::mul_", "aten::lerp_", "aten::addcmul_",
                                      "aten::item", "aten::sqrt", "aten::div",   "aten::addcdiv_"};

/* One thread's message, and the memory for its columns. */
struct track {
    Profd__Thread message;
    int64_t now, last_span, last_point;
    uint32_t depth, open[8];
    int64_t open_since[8];
    uint64_t span_start[ROOM], span_duration[ROOM], point_time[ROOM], point_id[ROOM];
    uint32_t span_name[ROOM], span_depth[ROOM], point_span[ROOM], point_name[ROOM];
    uint32_t arg_owner[ROOM], arg_key[ROOM];
    uint8_t span_flags[ROOM], point_kind[ROOM], arg_type[ROOM];
    int64_t point_value[ROOM], arg_value[ROOM];
};

int64_t events_sent;

static struct track loop, backend;
static ProtobufCBinaryData strings[ROOM];
static uint32_t name_categories[ROOM], name_texts[ROOM];
static Profd__Batch batch = PROFD__BATCH__INIT;

/* Every text is a literal, so its address will do. The tables carry over to later batches. */
static uint32_t string_index(const char *text)
{
    uint32_t index = 0;
    while (index < batch.n_strings && strings[index].data != (const uint8_t *)text)
        index++;
    if (index == batch.n_strings)
        strings[batch.n_strings++] = bytes_of(text);
    return index;
}

static uint32_t name_index(const char *category, const char *text)
{
    uint32_t index = 0;
    while (index < batch.n_name_text && strings[name_texts[index]].data != (const uint8_t *)text)
        index++;
    if (index == batch.n_name_text) {
        name_categories[index] = string_index(category);
        name_texts[index] = string_index(text);
        batch.n_name_category = ++batch.n_name_text;
    }
    return index;
}

static void start_track(struct track *track, uint32_t tid, int64_t now)
{
    profd__thread__init(&track->message);
    track->message.serial = track->message.tid = tid;
    track->message.start = START;
    track->now = now;
    track->last_span = track->last_point = 0;
}

static Profd__Thread *finish_track(struct track *track)
{
    Profd__Thread *thread = &track->message;
    thread->span_start = track->span_start;
    thread->span_duration = track->span_duration;
    thread->span_name = track->span_name;
    thread->span_depth = track->span_depth;
    thread->span_flags = (ProtobufCBinaryData){thread->n_span_start, track->span_flags};
    thread->n_span_duration = thread->n_span_name = thread->n_span_depth = thread->n_span_start;
    thread->point_kind = (ProtobufCBinaryData){thread->n_point_time, track->point_kind};
    thread->point_time = track->point_time;
    thread->point_span = track->point_span;
    thread->point_name = track->point_name;
    thread->point_id = track->point_id;
    thread->point_value = track->point_value;
    thread->n_point_span = thread->n_point_name = thread->n_point_time;
    thread->n_point_id = thread->n_point_value = thread->n_point_time;
    thread->arg_owner = track->arg_owner;
    thread->arg_key = track->arg_key;
    thread->arg_type = (ProtobufCBinaryData){thread->n_arg_owner, track->arg_type};
    thread->arg_value = track->arg_value;
    thread->n_arg_key = thread->n_arg_value = thread->n_arg_owner;
    return thread;
}

/* Up to a sixteenth less than that, so that a step's parts fit its length. */
static void work(int64_t time)
{
    time = paced(time);
    loop.now += time - random() % (time / 16);
}

/* This and add_point give the event as the owner of arguments. */
static uint32_t begin_named(uint32_t name)
{
    uint32_t index = (uint32_t)loop.message.n_span_start++;
    loop.now += MICROSECOND;
    loop.span_start[index] = (uint64_t)(loop.now - loop.last_span);
    loop.span_name[index] = name;
    loop.span_depth[index] = loop.depth;
    loop.last_span = loop.open_since[loop.depth] = loop.now;
    loop.open[loop.depth++] = index;
    return 2 * index;
}

static uint32_t begin(const char *category, const char *name)
{
    return begin_named(name_index(category, name));
}

static void end(void)
{
    loop.depth--;
    loop.span_duration[loop.open[loop.depth]] = (uint64_t)(loop.now - loop.open_since[loop.depth]);
}

static uint32_t add_point(struct track *track, Profd__PointKind kind, uint32_t name, int64_t id,
                          int64_t value)
{
    uint32_t index = (uint32_t)track->message.n_point_time++;
    track->point_kind[index] = (uint8_t)kind;
    track->point_time[index] = (uint64_t)(track->now - track->last_point);
    track->point_span[index] = track->depth ? track->open[track->depth - 1] + 1 : 0;
    track->point_name[index] = name;
    track->point_id[index] = (uint64_t)id;
    track->point_value[index] = value;
    track->last_point = track->now;
    return 2 * index + 1;
}

static void add_keyed_arg(struct track *track, uint32_t owner, uint32_t key, Profd__ArgType type,
                          int64_t value)
{
    size_t index = track->message.n_arg_owner++;
    track->arg_owner[index] = owner;
    track->arg_key[index] = key;
    track->arg_type[index] = (uint8_t)type;
    track->arg_value[index] = value;
}

static void add_arg(struct track *track, uint32_t owner, const char *key, Profd__ArgType type,
                    int64_t value)
{
    add_keyed_arg(track, owner, string_index(key), type, value);
}

static struct {
    uint32_t names[MOST_NAMES];
    uint32_t shapes[SHAPES];
    uint32_t shape_key, number_key;
    int next;
    uint64_t noise;
} operators;

static void name_operators(void)
{
    static char names[MOST_NAMES][32], shapes[SHAPES][48];
    for (int index = 0; index < MIN(job.names, MOST_NAMES); index++) {
        snprintf(names[index], sizeof names[index], "aten::operator_%d", index);
        operators.names[index] = name_index("cpu_op", names[index]);
    }
    for (int index = 0; index < SHAPES; index++) {
        snprintf(shapes[index], sizeof shapes[index], "[[32, %d, 768], [768, %d]]", 64 * index,
                 128 * index);
        operators.shapes[index] = string_index(shapes[index]);
    }
    operators.shape_key = string_index("shapes");
    operators.number_key = string_index("sequence");
}

static void call(const char *name, int64_t time)
{
    begin("cpu_op", name);
    int64_t slot = paced(time) / MAX(job.operators, 1) - MICROSECOND;
    for (int count = 0; count < job.operators; count++) {
        int place = operators.next++ % MIN(job.names, MOST_NAMES);
        uint32_t owner = begin_named(operators.names[place]);
        add_keyed_arg(&loop, owner, operators.number_key, PROFD__ARG_TYPE__INT, operators.next);
        add_keyed_arg(&loop, owner, operators.shape_key, PROFD__ARG_TYPE__STRING,
                      operators.shapes[place * 7 % SHAPES]);
        /* Real times are noisy, and that noise is most of a recording's bytes. */
        uint64_t noise = operators.noise = operators.noise * 6364136223846793005U + 1;
        int64_t busy = slot * (int64_t)(noise >> 48) >> 16;
        loop.now += busy;
        end();
        loop.now +=
            slot - busy - (MIN(slot - busy, slot / 12) * (int64_t)(noise >> 32 & 0xffff) >> 16);
    }
    if (job.operators == 0)
        work(time);
    end();
}

static void describe_collective(struct track *track, uint32_t owner, int64_t sequence)
{
    add_arg(track, owner, "group", PROFD__ARG_TYPE__STRING, string_index("0"));
    add_arg(track, owner, "group_size", PROFD__ARG_TYPE__INT, RANKS);
    add_arg(track, owner, "bytes", PROFD__ARG_TYPE__INT, BUCKET_BYTES);
    add_arg(track, owner, "seq", PROFD__ARG_TYPE__INT, sequence);
}

/* It ends once the last rank can have called it. */
static void all_reduce(const struct step *step, int bucket)
{
    int64_t sequence = step->number * BUCKETS + bucket + 1;
    describe_collective(&loop, begin("cpu_op", "c10d::allreduce_"), sequence);
    work(20 * MICROSECOND);
    end();
    uint32_t name = name_index("user_annotation", "gloo:all_reduce");
    backend.now = MAX(backend.now, loop.now) + MICROSECOND;
    uint32_t owner = add_point(&backend, PROFD__POINT_KIND__ASYNC_BEGIN, name, sequence, 0);
    describe_collective(&backend, owner, sequence);
    backend.now = step->start + step->delay +
                  paced(INPUT_TIME + (int64_t)NODES * FORWARD_TIME +
                        (int64_t)(bucket + 1) * (NODES / BUCKETS) * BACKWARD_TIME + TRANSFER_TIME);
    add_point(&backend, PROFD__POINT_KIND__ASYNC_END, name, sequence, 0);
}

static void forward(const struct step *step)
{
    begin("user_annotation", "DistributedDataParallel.forward");
    for (size_t node = 0; node < NODES; node++) {
        const struct layer *layer = &layers[node % COUNT_OF(layers)];
        begin("cpu_op", layer->call);
        add_point(&loop, PROFD__POINT_KIND__FLOW_OUT, 0, step->number * NODES + (int64_t)node, 0);
        call(layer->inner_call, FORWARD_TIME);
        end();
    }
    end();
}

static void backward(const struct step *step)
{
    for (size_t node = NODES; node-- > 0;) {
        const struct layer *layer = &layers[node % COUNT_OF(layers)];
        begin("cpu_op", layer->evaluation);
        begin("cpu_op", layer->node);
        add_point(&loop, PROFD__POINT_KIND__FLOW_IN, 0, step->number * NODES + (int64_t)node, 0);
        call(layer->gradient, BACKWARD_TIME);
        end();
        if (node % (NODES / BUCKETS) == 0)
            all_reduce(step, BUCKETS - 1 - (int)node / (NODES / BUCKETS));
        end();
    }
}

int64_t time_of_update(void)
{
    return paced((int64_t)UPDATES * UPDATE_TIME);
}

static void update(const struct step *step)
{
    call("torch.distributed.ddp.reducer::copy_bucket_to_grad", UPDATE_TIME);
    begin("user_annotation", "Optimizer.step#AdamW.step");
    for (size_t index = 0; index < UPDATES; index++)
        call(updates[index % COUNT_OF(updates)],
             (int64_t)UPDATE_TIME * (1 + step->has_slow_update));
    end();
}

static void log_loss(const struct step *step)
{
    double loss = 2 + 1000.0 / (double)(step->number + 100);
    int64_t bits;
    memcpy(&bits, &loss, sizeof bits);
    add_point(&loop, PROFD__POINT_KIND__COUNTER, name_index("train", "loss"), 0, bits);
}

Profd__Batch *events_of_step(struct rank *rank, const struct step *step)
{
    if (job.operators > 0 && batch.n_strings == 0)
        name_operators();
    operators.next = 0;
    start_track(&loop, rank->pid, step->start);
    start_track(&backend, rank->pid + 1, step->start);
    add_point(&loop, PROFD__POINT_KIND__STEP, 0, 1, step->number);
    log_loss(step);
    rank->part_ends[PART_UPLOAD] = loop.now += rank->number == LATE_RANK ? step->delay : 0;
    begin("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__");
    work(INPUT_TIME);
    end();
    rank->part_ends[PART_INPUT] = loop.now;
    forward(step);
    rank->part_ends[PART_FORWARD] = loop.now;
    backward(step);
    rank->part_ends[PART_BACKWARD] = loop.now;
    rank->part_ends[PART_WAIT] = loop.now = backend.now;
    update(step);
    rank->part_ends[PART_OPTIMIZER] = step->end;

    static Profd__Thread *threads[2];
    threads[0] = finish_track(&loop);
    threads[1] = finish_track(&backend);
    events_sent += (int64_t)loop.message.n_span_start + 2 * NODES + BUCKETS;
    batch.threads = threads;
    batch.n_threads = COUNT_OF(threads);
    batch.strings = strings;
    batch.name_category = name_categories;
    batch.name_text = name_texts;
    batch.until = (uint64_t)step->end;
    return &batch;
}
