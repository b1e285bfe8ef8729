/* Turns packed spans back into the usual columns, for the few that cannot be stored as they are. */
#include "proto/wire/packed_spans.h"

struct expansion {
    const Profd__Thread *from;
    Profd__Thread *to;
    uint64_t last_start;
    uint32_t *places; /* of the spans, as `point_span` counts them */
    size_t next_packed;
    struct packed_times times;
    struct span_forms forms;
    struct packed_values values;
    struct span_edges *edges;
    struct span_lengths *lengths;
};

#define ALLOCATE(items, count)                                                                     \
    ((items) = message_arena_allocate(arena, ((count) + 1) * sizeof *(items)))

static bool allocate(struct message_arena *arena, struct expansion *expansion)
{
    const Profd__Thread *from = expansion->from;
    Profd__Thread *to = expansion->to;
    size_t packed = packed_span_count(from);
    size_t spans = thread_span_count(from);
    size_t args = from->n_arg_owner;
    for (size_t span = 0; span < packed; span++)
        args += expansion->forms.items[from->packed->forms.data[span]].arg_count;
    to->n_span_duration = to->n_span_name = to->n_span_depth = to->span_flags.len = spans;
    to->n_arg_key = to->n_arg_value = to->arg_type.len = args;
    return ALLOCATE(to->span_start, spans) && ALLOCATE(to->span_duration, spans) &&
           ALLOCATE(to->span_name, spans) && ALLOCATE(to->span_depth, spans) &&
           ALLOCATE(to->span_flags.data, spans) && ALLOCATE(to->point_span, to->n_point_span) &&
           ALLOCATE(to->arg_owner, args) && ALLOCATE(to->arg_key, args) &&
           ALLOCATE(to->arg_type.data, args) && ALLOCATE(to->arg_value, args) &&
           ALLOCATE(expansion->places, from->n_span_start + packed) &&
           ALLOCATE(expansion->edges, packed) && ALLOCATE(expansion->lengths, packed);
}

/* Returns its index. */
static uint32_t add_span(struct expansion *expansion, uint64_t start, uint64_t duration,
                         uint32_t name, uint32_t depth)
{
    Profd__Thread *to = expansion->to;
    size_t index = to->n_span_start++;
    to->span_start[index] = start - expansion->last_start;
    to->span_duration[index] = duration;
    to->span_name[index] = name;
    to->span_depth[index] = depth;
    to->span_flags.data[index] = 0;
    expansion->last_start = start;
    return (uint32_t)index;
}

static void put_arg(Profd__Thread *to, size_t index, uint32_t owner, struct packed_arg arg)
{
    to->arg_owner[index] = owner;
    to->arg_key[index] = arg.key;
    to->arg_type.data[index] = (uint8_t)arg.type;
    to->arg_value[index] = (int64_t)arg.value;
}

static void add_run(struct expansion *expansion, uint64_t run_start, uint32_t run_depth,
                    size_t count)
{
    const Profd__PackedSpans *packed = expansion->from->packed;
    const uint8_t *forms = packed->forms.data + expansion->next_packed;
    packed_times_read(&expansion->times, expansion->edges, count);
    packed_run_measure(&expansion->forms, forms, expansion->edges, count, expansion->lengths);
    uint64_t last_edge[PACKED_LEVELS + 1] = {run_start};
    for (size_t index = 0; index < count; index++) {
        const struct span_form *form = &expansion->forms.items[forms[index]];
        uint64_t start = last_edge[form->depth] + expansion->edges[index].gap;
        last_edge[form->depth] = start + expansion->lengths[index].dur;
        last_edge[form->depth + 1] = start;
        uint32_t span = add_span(expansion, start, expansion->lengths[index].dur,
                                 packed_name(packed->names.data, expansion->next_packed),
                                 run_depth + form->depth);
        expansion->places[expansion->from->n_span_start + expansion->next_packed++] = span;
        for (unsigned key = 0; key < form->arg_count; key++) {
            struct packed_arg arg = packed_values_next(&expansion->values, forms[index], key);
            arg.key = packed->strings[arg.key];
            if (arg.type == PROFD__ARG_TYPE__STRING)
                arg.value = packed->strings[arg.value];
            put_arg(expansion->to, expansion->to->n_arg_owner++, 2 * span, arg);
        }
    }
}

static void add_spans(struct expansion *expansion)
{
    const Profd__Thread *from = expansion->from;
    uint64_t start = 0;
    for (size_t entry = 0, run = 0; entry < from->n_span_start; entry++) {
        start += from->span_start[entry];
        if (from->span_name[entry] == PACKED_RUN) {
            add_run(expansion, start, from->span_depth[entry], from->packed->run_spans[run++]);
            continue;
        }
        uint32_t span = add_span(expansion, start, from->span_duration[entry],
                                 from->span_name[entry], from->span_depth[entry]);
        expansion->to->span_flags.data[span] = from->span_flags.data[entry];
        expansion->places[entry] = span;
    }
}

Profd__Thread *packed_expand(struct message_arena *arena, const Profd__Thread *thread)
{
    const Profd__PackedSpans *packed = thread->packed;
    struct expansion expansion = {
        .from = thread,
        .to = message_arena_allocate(arena, sizeof *thread),
        .times = packed_times_of(packed->time_classes, packed->time_bits),
    };
    Profd__Thread *to = expansion.to;
    if (!to)
        return NULL;
    *to = *thread;
    to->packed = NULL;
    to->n_span_start = 0;
    span_forms_read(&expansion.forms, text_of_bytes(packed->form_table), packed->n_strings);
    packed_values_start(&expansion.values, &expansion.forms, text_of_bytes(packed->texts),
                        text_of_bytes(packed->numbers));
    if (!allocate(arena, &expansion))
        return NULL;
    add_spans(&expansion);
    for (size_t point = 0; point < thread->n_point_span; point++) {
        uint32_t span = thread->point_span[point];
        to->point_span[point] = span > 0 ? expansion.places[span - 1] + 1 : 0;
    }
    for (size_t arg = 0; arg < thread->n_arg_owner; arg++) {
        uint32_t owner = thread->arg_owner[arg];
        put_arg(to, arg, owner % 2 ? owner : 2 * expansion.places[owner / 2],
                (struct packed_arg){thread->arg_key[arg], thread->arg_type.data[arg],
                                    (uint64_t)thread->arg_value[arg]});
    }
    return to;
}
