#include "proto/wire/batch_pack.h"
#include "proto/wire/batch_unpack.h"

#include <criterion/criterion.h>

/* protobuf-c must read the same batch from it as from its own packing. */
static struct text body_of(struct buffer *frame, Profd__Batch *batch)
{
    buffer_clear(frame);
    batch_pack(frame, batch);
    struct text body = {0};
    cr_assert_eq(frame_peek(buffer_text(frame), &body), 1);
    cr_assert_eq(FRAME_HEADER_SIZE + body.size, frame->size);
    CLEANUP(message_arena_free) struct message_arena arena = {0};
    const Profd__ToDaemon *read = frame_unpack(&arena, &profd__to_daemon__descriptor, body);
    AUTO_BUFFER expected = {0};
    AUTO_BUFFER actual = {0};
    cr_assert(read && frame_append(&actual, &read->batch->base) == 0 &&
              frame_append(&expected, &batch->base) == 0);
    cr_assert(text_equal(buffer_text(&actual), buffer_text(&expected)));
    return body;
}

Test(batch_unpack, a_column_of_any_length_has_room_for_its_size)
{
    static uint64_t values[1700];
    for (size_t index = 0; index < COUNT_OF(values); index++)
        values[index] = UINT64_MAX;
    Profd__Thread thread = PROFD__THREAD__INIT;
    thread.point_id = values;
    Profd__Batch batch = PROFD__BATCH__INIT;
    batch.n_threads = 2;
    batch.threads = (Profd__Thread *[]){&thread, &thread};
    AUTO_BUFFER frame = {0};
    for (; thread.n_point_id <= COUNT_OF(values); thread.n_point_id++) {
        CLEANUP(message_arena_free) struct message_arena arena = {0};
        const Profd__Batch *read = batch_unpack(&arena, body_of(&frame, &batch))->batch;
        cr_assert_eq(read->threads[1]->n_point_id, thread.n_point_id);
    }
}

Test(batch_unpack, values_of_every_size_come_back_and_strings_are_not_copied)
{
    enum {
        COUNT = 128
    };
    uint64_t durations[COUNT];
    int64_t values[COUNT];
    uint32_t names[COUNT];
    uint32_t depths[COUNT];
    for (unsigned index = 0; index < COUNT; index++) {
        durations[index] = ((uint64_t)1 << index / 2) - index % 2;
        values[index] = (int64_t)(index % 3 ? durations[index] : -durations[index]);
        names[index] = (uint32_t)durations[index];
        depths[index] = index;
    }
    Profd__Thread thread = PROFD__THREAD__INIT;
    thread.n_span_duration = thread.n_arg_value = thread.n_span_name = COUNT;
    thread.n_span_depth = COUNT - 1;
    thread.span_duration = durations;
    thread.arg_value = values;
    thread.span_name = names;
    thread.span_depth = depths;
    thread.name = bytes_of_text(text_of("worker"));
    Profd__Batch batch = PROFD__BATCH__INIT;
    batch.n_threads = 1;
    batch.threads = (Profd__Thread *[]){&thread};
    AUTO_BUFFER frame = {0};
    struct text body = body_of(&frame, &batch);

    CLEANUP(message_arena_free) struct message_arena arena = {0};
    const Profd__Thread *read = batch_unpack(&arena, body)->batch->threads[0];
    cr_assert_arr_eq(read->span_duration, durations, sizeof durations);
    cr_assert_arr_eq(read->arg_value, values, sizeof values);
    cr_assert_arr_eq(read->span_name, names, sizeof names);
    cr_assert_eq(read->n_span_depth, COUNT - 1);
    cr_assert_arr_eq(read->span_depth, depths, sizeof depths - sizeof *depths);
    cr_assert_eq(read->name.data, memmem(body.data, body.size, "worker", 6));
}

Test(batch_unpack, a_gpu_report_comes_back_and_its_strings_are_not_copied)
{
    int32_t correlations[] = {0, 1, -1, 64, -65, INT32_MAX, INT32_MIN};
    Profd__Gpu gpu = PROFD__GPU__INIT;
    gpu.state = PROFD__GPU_STATE__GPU_FAILED;
    gpu.detail = "no driver";
    gpu.n_correlation = COUNT_OF(correlations);
    gpu.correlation = correlations;
    gpu.n_strings = 1;
    gpu.strings = (ProtobufCBinaryData[]){bytes_of_text(text_of("gemm"))};
    Profd__Batch batch = PROFD__BATCH__INIT;
    batch.gpu = &gpu;
    AUTO_BUFFER frame = {0};
    struct text body = body_of(&frame, &batch);

    CLEANUP(message_arena_free) struct message_arena arena = {0};
    const Profd__Gpu *read = batch_unpack(&arena, body)->batch->gpu;
    cr_assert_eq(read->state, gpu.state);
    cr_assert_str_eq(read->detail, gpu.detail);
    cr_assert_eq(read->n_correlation, COUNT_OF(correlations));
    cr_assert_arr_eq(read->correlation, correlations, sizeof correlations);
    cr_assert_eq(read->strings[0].data, memmem(body.data, body.size, "gemm", 4));
}

Test(batch_unpack, a_column_that_is_not_packed_is_read_too)
{
    /* A batch with a thread whose span_start comes as two separate values. */
    struct text body = {"\x12\x06\x3a\x04\x30\x05\x30\x07", 8};
    CLEANUP(message_arena_free) struct message_arena arena = {0};
    const Profd__Thread *read = batch_unpack(&arena, body)->batch->threads[0];
    cr_assert(read->n_span_start == 2 && read->span_start[0] == 5 && read->span_start[1] == 7);
}

Test(batch_unpack, urgency_is_seen_at_a_glance)
{
    AUTO_BUFFER frame = {0};
    Profd__Batch batch = PROFD__BATCH__INIT;
    batch.sequence = batch.until = batch.recording_since = 1000;
    cr_assert_not(batch_is_urgent(body_of(&frame, &batch)));
    batch.commit_now = true;
    cr_assert(batch_is_urgent(body_of(&frame, &batch)));
}
