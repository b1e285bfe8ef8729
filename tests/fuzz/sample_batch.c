#include "tests/fuzz/sample_batch.h"

#include "proto/batch_builder.h"
#include "proto/batch_check.h"
#include "tests/fuzz/fuzz.h"

static void add_points(struct batch_builder *builder, int64_t time, uint32_t name)
{
    for (Profd__PointKind kind = 0; kind <= PROFD__POINT_KIND__ERROR; kind++) {
        struct batch_point point = {.kind = kind,
                                    .time = time + kind,
                                    .span_plus_one = 1,
                                    .name = name,
                                    .id = 7,
                                    .value = 1};
        uint32_t owner = batch_builder_add_point(builder, &point);
        if (kind % 2 == 0)
            batch_builder_add_arg(builder, owner, 0, kind % (PROFD__ARG_TYPE__STRING + 1), 1);
    }
}

static void add_thread(struct batch_builder *builder, int64_t start)
{
    uint32_t outer = batch_builder_name(builder, text_of("train"), text_of("epoch"));
    uint32_t inner = batch_builder_name(builder, text_of("train"), text_of("\xc2\xb5-batch"));
    batch_builder_open_thread(builder);
    batch_builder_add_span(builder, SAMPLE_BATCH_PERIOD, outer, 0, 0);
    batch_builder_add_child_time(builder, start - SAMPLE_BATCH_PERIOD);
    batch_builder_end_span(builder, batch_builder_add_span(builder, start + 10, inner, 1, 0), 50);
    batch_builder_end_span(builder, batch_builder_add_span(builder, start + 20, outer, 2, 0), 10);
    batch_builder_add_span(builder, start + 90, inner, 1, PROFD__SPAN_FLAG__PROVISIONAL);
    batch_builder_add_arg(builder, 0, 1, PROFD__ARG_TYPE__INT, start);
    batch_builder_add_arg(builder, 2, 1, PROFD__ARG_TYPE__STRING, 2);
    add_points(builder, start + 100, inner);
    batch_builder_close_thread(builder, &(struct thread_identity){.serial = 1, .tid = 100}, 0);
}

void sample_batch_append(struct buffer *frames, uint64_t sequence)
{
    int64_t start = (int64_t)sequence * SAMPLE_BATCH_PERIOD;
    struct batch_builder *builder = batch_builder_new();
    REQUIRE(builder);
    batch_builder_reset(builder, "", &(uint32_t){0});
    add_thread(builder, start);
    batch_builder_add_loss(builder, PROFD__LOSS_REASON__TOO_DEEP, start, start + 5, 3);
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_BATCH;
    message.batch = batch_builder_finish(builder);
    message.batch->sequence = sequence;
    message.batch->until = (uint64_t)start + SAMPLE_BATCH_PERIOD;
    message.batch->commit_now = sequence % 2 == 1;
    REQUIRE(!batch_check(message.batch, FUZZ_NOW));
    REQUIRE(frame_append(frames, &message.base) == 0);
    batch_builder_free(builder);
}
