/* The rules that packed spans are held to. What passes is stored without another look. */
#include "proto/wire/packed_spans.h"
#include "proto/wire/time_coding.h"

static bool sizes_agree(const Profd__PackedSpans *packed)
{
    size_t count = packed->forms.len;
    return count <= PACKED_MOST_SPANS && packed->n_strings <= PACKED_MOST_STRINGS &&
           packed->names.len == 2 * count && packed->time_classes.len == 2 * count &&
           packed->time_bits.len >= TIME_SLACK;
}

static bool names_are_below(const Profd__PackedSpans *packed, size_t limit)
{
    enum {
        BLOCK = 16 /* a fixed length is what gets the inner loop vectorised */
    };
    uint16_t highest[BLOCK] = {0};
    size_t count = packed->forms.len;
    size_t span = 0;
    for (uint16_t names[BLOCK]; span + BLOCK <= count; span += BLOCK) {
        memcpy(names, packed->names.data + 2 * span, sizeof names);
        for (size_t within = 0; within < BLOCK; within++)
            highest[within] = MAX(highest[within], le16toh(names[within]));
    }
    for (size_t within = 0; within < BLOCK && count > 0; within++) {
        if (highest[within] >= limit ||
            (span + within < count && packed_name(packed->names.data, span + within) >= limit))
            return false;
    }
    return true;
}

static bool holds_values(ProtobufCBinaryData column, size_t count, uint64_t highest)
{
    struct byte_reader input = byte_reader_of(text_of_bytes(column));
    bool is_too_high = false;
    for (size_t index = 0; index < count; index++)
        is_too_high |= varint_read(&input) > highest;
    return !is_too_high && !input.failed && input.at == input.end;
}

static uint64_t sum_times(struct packed_times *times, size_t count)
{
    struct span_edges edges[256];
    uint64_t sum = 0;
    for (size_t done = 0; done < count; done += COUNT_OF(edges))
        sum += packed_times_read(times, edges, MIN(count - done, COUNT_OF(edges)));
    return sum;
}

static bool run_stands_alone(const Profd__Thread *thread, size_t entry)
{
    return entry >= thread->n_earlier_child_time && thread->span_flags.data[entry] == 0 &&
           (entry + 1 == thread->n_span_start ||
            thread->span_depth[entry + 1] <= thread->span_depth[entry]);
}

static const char *check_runs(const Profd__Thread *thread, const struct span_forms *forms,
                              struct packed_counts *counts)
{
    const Profd__PackedSpans *packed = thread->packed;
    struct packed_times times = packed_times_of(packed->time_classes, packed->time_bits);
    size_t run = 0;
    size_t first = 0;
    for (size_t entry = 0; entry < thread->n_span_start; entry++) {
        if (thread->span_name[entry] != PACKED_RUN)
            continue;
        size_t count = run < packed->n_run_spans ? packed->run_spans[run++] : 0;
        if (count == 0 || count > packed->forms.len - first)
            return "a run of packed spans is not there";
        if (!run_stands_alone(thread, entry))
            return "a run of packed spans has flags or children";
        counts->deepest = 0;
        if (!packed_run_is_sound(forms, packed->forms.data + first, count, counts) ||
            (uint64_t)thread->span_depth[entry] + counts->deepest >= MAX_SPAN_DEPTH)
            return "a packed span has no form, has no parent or is too deep";
        uint64_t duration = sum_times(&times, count);
        if (duration != thread->span_duration[entry] || duration > PACKED_LONGEST_RUN)
            return "packed spans do not last as long as their run";
        first += count;
    }
    return run == packed->n_run_spans && first == packed->forms.len && packed_times_are_done(&times)
               ? NULL
               : "packed spans or their times are left over";
}

static const char *check_references(const Profd__Thread *thread)
{
    for (size_t point = 0; point < thread->n_point_span; point++) {
        size_t span = thread->point_span[point];
        if (span > thread->n_span_start ? thread->point_kind.data[point] == PROFD__POINT_KIND__ERROR
                                        : span > 0 && thread->span_name[span - 1] == PACKED_RUN)
            return "an error is in a packed span, or an event in a run of them";
    }
    for (size_t arg = 0; arg < thread->n_arg_owner; arg++) {
        uint32_t owner = thread->arg_owner[arg];
        if (owner % 2 == 0 && owner / 2 < thread->n_span_start &&
            thread->span_name[owner / 2] == PACKED_RUN)
            return "an argument belongs to a run of packed spans";
    }
    return NULL;
}

const char *packed_check(const Profd__Batch *batch, const Profd__Thread *thread, size_t *arg_count)
{
    const Profd__PackedSpans *packed = thread->packed;
    if (!sizes_agree(packed))
        return "packed spans are too many, or their columns differ in length";
    if (!names_are_below(packed, batch->n_name_text))
        return "a span has a name that is not there";
    for (size_t index = 0; index < packed->n_strings; index++) {
        if (packed->strings[index] >= batch->n_strings)
            return "an argument has a string that is not there";
    }
    struct span_forms forms;
    if (!span_forms_read(&forms, text_of_bytes(packed->form_table), packed->n_strings))
        return "the forms of packed spans are not sound";
    struct packed_counts counts = {0};
    const char *broken = check_runs(thread, &forms, &counts);
    if (broken)
        return broken;
    if (counts.args > PACKED_MOST_ARGS ||
        !holds_values(packed->texts, counts.texts, packed->n_strings - 1) ||
        !holds_values(packed->numbers, counts.args - counts.texts, UINT64_MAX))
        return "the values of packed spans are too many, or do not fit their keys";
    *arg_count += counts.args;
    return check_references(thread);
}
