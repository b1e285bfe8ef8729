/* Packed spans must give the very session that the usual columns give. */
#include "proto/wire/batch_check.h"
#include "proto/wire/batch_pack.h"
#include "proto/wire/batch_unpack.h"
#include "tests/support/simulation.h"

#define TICK (7 * SECOND)

SIMULATION_SUITE(packed_spans);

static struct tree {
    struct open_span open[10];
    uint32_t indexes[10];
    uint32_t depth;
    int64_t time;
    int edges;      /* in each tick */
    int oddity;     /* one event in so many is of a kind that cannot stay packed; 0 for none */
    int64_t widest; /* the bits of the longest gap */
    size_t packed;
} tree;

static bool one_in(int count)
{
    return count > 0 && simulation_random(count) == 0;
}

static uint32_t string(const char *text)
{
    return batch_builder_string(simulation.batch, text_of(text));
}

static uint32_t name(uint32_t number)
{
    char text[32];
    snprintf(text, sizeof text, "name %u", number);
    return batch_builder_name(simulation.batch, text_of("test"), text_of(text));
}

static void add_arg(uint32_t owner, const char *key)
{
    static const char *const odd_texts[] = {"https://user:hunter2@host/", "\xff", "\xfe"};
    char text[32];
    snprintf(text, sizeof text, "[%d]", (int)simulation_random(200));
    Profd__ArgType type = (Profd__ArgType)simulation_random(3);
    int64_t value = (int64_t)((uint64_t)simulation_random(1 << 30) << simulation_random(40));
    if (type == PROFD__ARG_TYPE__STRING)
        value = string(one_in(tree.oddity) ? odd_texts[simulation_random(3)] : text);
    else if (type == PROFD__ARG_TYPE__DOUBLE)
        value = double_to_bits((double)value / 7);
    batch_builder_add_arg(simulation.batch, owner, string(key), type, value);
}

static void begin(void)
{
    struct open_span *span = &tree.open[tree.depth];
    *span = (struct open_span){tree.time, 0, (uint32_t)simulation_random(300)};
    uint32_t index =
        batch_builder_add_span(simulation.batch, span->start, name(span->name), tree.depth, 0);
    tree.indexes[tree.depth++] = index;
    if (one_in(2))
        add_arg(2 * index, "first");
}

static void end(void)
{
    uint32_t index = tree.indexes[--tree.depth];
    int64_t duration = tree.time - tree.open[tree.depth].start;
    if (one_in(5))
        add_arg(2 * index, one_in(tree.oddity) ? "first" : "last");
    batch_builder_end_span(simulation.batch, index, duration);
    if (tree.depth > 0)
        tree.open[tree.depth - 1].child_time += duration;
}

static void add_point(void)
{
    bool is_error = one_in(tree.oddity);
    struct batch_point point = {is_error ? PROFD__POINT_KIND__ERROR : PROFD__POINT_KIND__INSTANT,
                                tree.time, tree.depth ? tree.indexes[tree.depth - 1] + 1 : 0,
                                name(0), .value = is_error ? string("oh") : 0};
    add_arg(batch_builder_add_point(simulation.batch, &point), "first");
}

static void add_edges(void)
{
    struct batch_builder *builder = simulation.batch;
    for (uint32_t depth = 0; depth < tree.depth; depth++) {
        const struct open_span *span = &tree.open[depth];
        tree.indexes[depth] =
            batch_builder_add_span(builder, span->start, name(span->name), depth, 0);
        batch_builder_add_child_time(builder, span->child_time);
    }
    for (int edge = 0; edge < tree.edges; edge++) {
        int64_t gap = 1 + simulation_random((int64_t)1 << simulation_random(tree.widest + 1));
        tree.time += tree.time + gap < simulation.now + TICK - MILLISECOND ? gap : 1;
        if (one_in(20))
            add_point();
        else if (simulation_random(9) >= tree.depth)
            begin();
        else
            end();
    }
}

static void add_messages(void)
{
    tree.time = MAX(tree.time, simulation.now);
    for (int count = 0; count < 3; count++) {
        const Profd__Thread *message = simulation.batch->thread;
        add_edges();
        emit_on_thread(count < 2 ? 1 : 2, false);
        tree.packed += packed_span_count(message);
    }
}

static const char *const contents[] = {
    "SELECT * FROM spans ORDER BY id",
    "SELECT * FROM instants ORDER BY ts",
    "SELECT * FROM errors ORDER BY ts",
    "SELECT * FROM losses ORDER BY ts",
    ("SELECT bucket_ts, name, count, total, self, min, max, hex(histogram)"
     " FROM name_stats JOIN names USING (name_id) ORDER BY 1, 2"),
};

/* Over the end of a minute, through a pause and a restart, and up to a stop within a batch. */
static void record(struct tree shape, bool packs, const char **results)
{
    simulation_start((struct retention){0}, TICK);
    simulation.batch->packs_spans = packs;
    tree = shape;
    simulation_run(9 * TICK, add_messages);
    writer_set_paused(simulation.writer, true, simulation.now + MICROSECOND);
    simulation_tick(add_messages);
    writer_set_paused(simulation.writer, false, simulation.now + MICROSECOND);
    simulation_run(2 * TICK, add_messages);
    simulation_restart();
    simulation_tick(add_messages);
    writer_stop_at(simulation.writer, simulation.now + 100 * MICROSECOND);
    simulation_tick(add_messages);
    simulation_finish();
    for (size_t index = 0; index < COUNT_OF(contents); index++)
        results[index] = simulation_query(contents[index]);
}

static void compare(struct tree shape)
{
    const char *usual[COUNT_OF(contents)];
    const char *packed[COUNT_OF(contents)];
    record(shape, false, usual);
    record(shape, true, packed);
    cr_assert_gt(tree.packed, 0);
    cr_assert_gt(simulation_int("SELECT count(*) FROM spans"), 10 * shape.edges);
    for (size_t index = 0; index < COUNT_OF(contents); index++)
        cr_assert(strcmp(usual[index], packed[index]) == 0, "%s differs", contents[index]);
    cr_assert_null(strstr(packed[0], "hunter2"));
}

Test(packed_spans, brief_spans_are_stored_the_same)
{
    compare((struct tree){.edges = 300, .widest = 12});
}

Test(packed_spans, times_of_every_size_are_stored_the_same)
{
    compare((struct tree){.edges = 200, .widest = 28});
    compare((struct tree){.edges = 200, .widest = 32});
}

Test(packed_spans, errors_secrets_bad_text_and_repeated_keys_are_stored_the_same)
{
    compare((struct tree){.edges = 300, .widest = 12, .oddity = 20});
}

Test(packed_spans, messages_that_fill_chunks_are_stored_the_same, SLOW)
{
    compare((struct tree){.edges = 7000, .widest = 10});
    cr_assert_gt(simulation_int("SELECT max(events) FROM chunks"), 6000);
}

Test(packed_spans, each_time_comes_back_exactly)
{
    struct span_edges edges[4 * 3 * 32];
    struct span_edges read[COUNT_OF(edges)];
    for (uint32_t index = 0; index < COUNT_OF(edges); index++) {
        uint32_t power = 1U << index / 3 % 32;
        edges[index] = (struct span_edges){power + index % 3 - 1, (power | power / 2) - index % 3};
    }
    edges[0].gap = UINT32_MAX;
    uint64_t sum = 0;
    for (size_t index = 0; index < COUNT_OF(edges); index++) {
        if (index >= COUNT_OF(edges) / 2)
            edges[index].gap = (uint32_t)simulation_random((int64_t)1 << simulation_random(28));
        sum += (uint64_t)edges[index].gap + edges[index].tail;
    }
    uint8_t classes[2 * COUNT_OF(edges)];
    uint8_t bits[sizeof edges + 16];
    size_t size = (size_t)(packed_times_write(edges, COUNT_OF(edges), classes, bits) - bits);
    struct packed_times times = packed_times_of((ProtobufCBinaryData){sizeof classes, classes},
                                                (ProtobufCBinaryData){size, bits});
    cr_assert_eq(packed_times_read(&times, read, COUNT_OF(read)), sum);
    cr_assert_arr_eq(read, edges, sizeof edges);
    cr_assert(packed_times_are_done(&times));
}

/* A failure would take the other jobs' events of that commit with it. */
Test(packed_spans, a_batch_is_stored_however_much_its_messages_expand, SLOW)
{
    enum {
        MESSAGES = 77000 /* nearly as many as can be unpacked */
    };
    simulation_start((struct retention){0}, TICK);
    Profd__PackedSpans packed = PROFD__PACKED_SPANS__INIT;
    packed.time_bits = (ProtobufCBinaryData){8, (uint8_t[8]){0}};
    Profd__Thread thread = PROFD__THREAD__INIT;
    thread.serial = 2;
    thread.packed = &packed;
    static Profd__Thread *threads[MESSAGES];
    for (size_t index = 0; index < MESSAGES; index++)
        threads[index] = &thread;
    Profd__Batch batch = PROFD__BATCH__INIT;
    batch.sequence = ++simulation.job.sequence;
    batch.until = simulation.now;
    batch.threads = threads;
    batch.n_threads = MESSAGES;
    AUTO_BUFFER frame = {0};
    batch_pack(&frame, &batch);
    struct text body;
    cr_assert_eq(frame_peek(buffer_text(&frame), &body), 1);
    CLEANUP(message_arena_free) struct message_arena arena = {0};
    const Profd__ToDaemon *received = batch_unpack(&arena, body);
    cr_assert(received && !batch_check(received->batch, simulation.now));
    writer_add_batch(simulation.writer, &simulation.job.source, received->batch);
    tree = (struct tree){.edges = 200, .widest = 12};
    simulation_tick(add_messages);
    cr_assert_eq(simulation.failed_commits, 0);
    assert_simulated("SELECT count(*) FROM losses", "0");
}

static void damage(Profd__Thread *thread)
{
    Profd__PackedSpans *packed = thread->packed;
    ProtobufCBinaryData columns[] = {
        packed->form_table,
        packed->forms,
        packed->names,
        packed->time_classes,
        packed->time_bits,
        packed->texts,
        packed->numbers,
        {packed->n_strings * sizeof *packed->strings, (uint8_t *)packed->strings},
        {packed->n_run_spans * sizeof *packed->run_spans, (uint8_t *)packed->run_spans},
        {thread->n_span_depth * sizeof *thread->span_depth, (uint8_t *)thread->span_depth},
        {thread->n_span_name * sizeof *thread->span_name, (uint8_t *)thread->span_name},
        {thread->n_point_span * sizeof *thread->point_span, (uint8_t *)thread->point_span},
    };
    ProtobufCBinaryData column = columns[simulation_random(COUNT_OF(columns))];
    if (column.len > 0)
        column.data[simulation_random((int64_t)column.len)] ^= 1 << simulation_random(8);
}

Test(packed_spans, a_damaged_message_is_refused_or_stored_so_that_it_can_be_read)
{
    simulation_start((struct retention){0}, TICK);
    struct batch_builder *builder = simulation.batch;
    builder->packs_spans = true;
    int refused = 0;
    int64_t accepted = 0;
    for (int round = 0; round < 400; round++) {
        tree =
            (struct tree){.edges = 200, .widest = 12, .time = simulation.now + round * MILLISECOND};
        batch_builder_reset(builder, "", &(uint32_t){0});
        batch_builder_open_thread(builder);
        add_edges();
        batch_builder_close_thread(builder, &(struct thread_identity){round + 1, simulation.now},
                                   0);
        Profd__Batch *batch = batch_builder_finish(builder);
        batch->sequence = ++simulation.job.sequence;
        batch->until = simulation.now + (round + 1) * MILLISECOND;
        damage(batch->threads[0]);
        if (batch_check(batch, simulation.now + DAY)) {
            refused++;
            continue;
        }
        accepted += (int64_t)thread_span_count(batch->threads[0]);
        writer_add_batch(simulation.writer, &simulation.job.source, batch);
    }
    simulation_finish();
    cr_assert(refused > 150 && refused < 350, "%d", refused);
    assert_simulated("SELECT count(json(args)), min(dur) >= 0 FROM spans",
                     format("%lld,1", (long long)accepted));
}
