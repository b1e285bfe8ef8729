#include "proto/wire/batch_check.h"

#include "proto/wire/gpu_check.h"
#include "proto/wire/packed_spans.h"
#include "proto/wire/point_kinds.h"
#include "proto/wire/stacks_check.h"

#define OPEN_END UINT64_MAX

static bool all_below(const uint32_t *values, size_t count, size_t limit)
{
    enum {
        BLOCK = 16 /* a fixed length is what gets the inner loop vectorised */
    };
    uint32_t bound = (uint32_t)MIN(limit, UINT32_MAX);
    uint32_t is_past[BLOCK] = {0};
    size_t index = 0;
    for (; index + BLOCK <= count; index += BLOCK) {
        for (size_t within = 0; within < BLOCK; within++)
            is_past[within] |= values[index + within] >= bound;
    }
    for (size_t within = 0; within < BLOCK; within++) {
        if (is_past[within] || (index + within < count && values[index + within] >= bound))
            return false;
    }
    return true;
}

static bool columns_agree(const Profd__Thread *thread)
{
    size_t spans = thread->n_span_start;
    size_t points = thread->n_point_time;
    size_t args = thread->n_arg_owner;
    return thread->n_span_duration == spans && thread->n_span_name == spans &&
           thread->n_span_depth == spans && thread->span_flags.len == spans &&
           thread->n_earlier_child_time <= spans && thread->point_kind.len == points &&
           thread->n_point_span == points && thread->n_point_name == points &&
           thread->n_point_id == points && thread->n_point_value == points &&
           thread->n_arg_key == args && thread->arg_type.len == args && thread->n_arg_value == args;
}

static const char *check_spans(const Profd__Thread *thread, uint64_t latest)
{
    uint64_t end_at_depth[MAX_SPAN_DEPTH];
    uint32_t stack_size = 0;
    uint64_t start = 0;
    for (size_t index = 0; index < thread->n_span_start; index++) {
        uint32_t depth = thread->span_depth[index];
        uint64_t duration = thread->span_duration[index];
        if (thread->span_start[index] > latest - start)
            return "a span starts in the future";
        start += thread->span_start[index];
        if (duration > latest - start)
            return "a span ends in the future";
        bool is_open = thread->span_flags.data[index] & PROFD__SPAN_FLAG__OPEN;
        uint64_t end = is_open ? OPEN_END : start + duration;
        if (depth > stack_size || depth >= MAX_SPAN_DEPTH)
            return "a span has no parent or is too deep";
        if (depth < stack_size && start < end_at_depth[depth])
            return "a span overlaps the one before it";
        if (depth > 0 && end > end_at_depth[depth - 1])
            return "a span ends after its parent";
        if (index < thread->n_earlier_child_time && thread->earlier_child_time[index] > latest)
            return "a span's children took longer than there has been time";
        end_at_depth[depth] = end;
        stack_size = depth + 1;
    }
    return NULL;
}

static const char *check_points(const Profd__Batch *batch, const Profd__Thread *thread,
                                uint64_t latest)
{
    uint64_t time = 0;
    for (size_t index = 0; index < thread->n_point_time; index++) {
        unsigned kind = thread->point_kind.data[index];
        if (thread->point_time[index] > latest - time)
            return "an event is in the future";
        time += thread->point_time[index];
        if (kind >= POINT_KIND_COUNT)
            return "an event is of an unknown kind";
        if (thread->point_span[index] > thread->n_span_start + packed_span_count(thread))
            return "an event is in a span that is not there";
        if (point_traits[kind].name != POINT_HAS_NO_NAME &&
            thread->point_name[index] >= batch->n_name_text)
            return "an event has a name that is not there";
        if (point_traits[kind].has_message &&
            (uint64_t)thread->point_value[index] >= batch->n_strings)
            return "an error has a message that is not there";
    }
    return NULL;
}

static const char *check_args(const Profd__Batch *batch, const Profd__Thread *thread)
{
    if (!all_below(thread->arg_key, thread->n_arg_key, batch->n_strings))
        return "an argument has a string that is not there";
    for (size_t index = 0; index < thread->n_arg_owner; index++) {
        uint32_t owner = thread->arg_owner[index];
        unsigned type = thread->arg_type.data[index];
        if (owner / 2 >= (owner % 2 ? thread->n_point_time : thread->n_span_start))
            return "an argument belongs to an event that is not there";
        if (type > PROFD__ARG_TYPE__STRING)
            return "an argument is of an unknown type";
        if (type == PROFD__ARG_TYPE__STRING &&
            (uint64_t)thread->arg_value[index] >= batch->n_strings)
            return "an argument has a string that is not there";
    }
    return NULL;
}

static bool has_all_names(const Profd__Batch *batch, const Profd__Thread *thread)
{
    for (size_t index = 0; index < thread->n_span_name; index++) {
        uint32_t name = thread->span_name[index];
        if (name >= batch->n_name_text && (name != PACKED_RUN || !thread->packed))
            return false;
    }
    return true;
}

static const char *check_thread(const Profd__Batch *batch, const Profd__Thread *thread,
                                uint64_t latest, size_t *packed_args)
{
    if (!columns_agree(thread))
        return "a thread's columns differ in length";
    if (thread->start > latest || thread->end > latest)
        return "a thread starts or ends in the future";
    if (!has_all_names(batch, thread))
        return "a span has a name that is not there";
    const char *broken = check_spans(thread, latest);
    if (!broken)
        broken = check_points(batch, thread, latest);
    if (!broken && thread->packed)
        broken = packed_check(batch, thread, packed_args);
    return broken ? broken : check_args(batch, thread);
}

const char *batch_check(const Profd__Batch *batch, int64_t latest_time)
{
    uint64_t latest = (uint64_t)CLAMP(latest_time, 0, MAX_MONOTONIC_TIME);
    if (batch->sequence == 0 || batch->sequence > INT64_MAX)
        return "its sequence number is out of range";
    if (batch->until > latest || batch->recording_since > latest ||
        (batch->open_step && batch->open_step->start > latest))
        return "it reaches into the future";
    if (batch->n_name_category != batch->n_name_text ||
        !all_below(batch->name_category, batch->n_name_category, batch->n_strings) ||
        !all_below(batch->name_text, batch->n_name_text, batch->n_strings))
        return "a name has a string that is not there";
    for (size_t index = 0; index < batch->n_losses; index++) {
        const Profd__Loss *loss = batch->losses[index];
        if (loss->start > loss->end || loss->end > latest || loss->events > (uint64_t)1 << 48)
            return "a loss is out of range";
    }
    for (size_t index = 0, packed_spans = 0, packed_args = 0; index < batch->n_threads; index++) {
        const char *broken = check_thread(batch, batch->threads[index], latest, &packed_args);
        if (broken)
            return broken;
        packed_spans += packed_span_count(batch->threads[index]);
        if (packed_spans > PACKED_SPANS_IN_BATCH || packed_args > PACKED_ARGS_IN_BATCH)
            return "it has too many packed spans";
    }
    const char *broken = batch->stacks ? stacks_check(batch->stacks, latest) : NULL;
    return !broken && batch->gpu ? gpu_check(batch->gpu, latest) : broken;
}
