#include "proto/shm/span_packer.h"

#include "proto/wire/time_coding.h"

/* In `places`, beside the index of an entry that stays in the usual columns. */
enum {
    STAYS = 1 << 15
};

/* What each takes at worst. */
enum {
    ROOM_FOR_SPAN = 2 + 1 + 2 + 8 + sizeof(uint32_t),
    ROOM_FOR_ARG = VARINT_MAX_SIZE + 2 + 2 * sizeof(uint32_t),
};

size_t span_packer_room_for(const Profd__Thread *thread)
{
    return sizeof(Profd__PackedSpans) + thread->n_span_start * ROOM_FOR_SPAN +
           thread->n_arg_owner * ROOM_FOR_ARG + SPAN_FORMS_MAX_SIZE + 64;
}

/* ---- Spans ---- */

/* Takes the span at `first` and all that follow at its depth or below, up to one that has flags.
 * Returns how many, or 0 if they cannot be a run. Until a span's last child is known, its tail is
 * all of it. */
static size_t take_run(struct span_packer *packer, const Profd__Thread *thread, size_t first,
                       Profd__PackedSpans *packed)
{
    const uint32_t top = thread->span_depth[first];
    const uint64_t *starts = thread->span_start;
    const uint64_t *durations = thread->span_duration;
    const uint32_t *depths = thread->span_depth;
    const uint32_t *names = thread->span_name;
    const uint8_t *flags = thread->span_flags.data;
    uint8_t *restrict packed_names = packed->names.data;
    uint8_t *restrict packed_depths = packed->forms.data;
    struct {
        uint64_t last_edge;
        size_t parent;
    } levels[PACKED_LEVELS + 2];
    levels[0].last_edge = 0;
    levels[1].last_edge = starts[first];
    levels[1].parent = PACKED_MOST_SPANS;
    uint64_t all_gaps = 0;
    size_t place = packer->span_count;
    size_t span = first;
    for (size_t count = thread->n_span_start, height = 0; span < count; span++, place++) {
        uint32_t depth = depths[span] - top;
        if (UNLIKELY(depth > height || depth >= PACKED_LEVELS || flags[span] != 0))
            break;
        __typeof__(&levels[0]) level = &levels[depth + 1];
        uint64_t gap = starts[span] - level->last_edge;
        uint64_t end = starts[span] + durations[span];
        packer->edges[place] = (struct span_edges){(uint32_t)gap, (uint32_t)durations[span]};
        packer->edges[level->parent].tail = (uint32_t)(level[-1].last_edge - end);
        all_gaps |= gap | durations[span] | (depth > 0 ? level[-1].last_edge - end : 0);
        level->last_edge = end;
        level[1].last_edge = starts[span];
        level[1].parent = place;
        height = depth + 1;
        packer->places[span] = (uint16_t)place;
        packed_names[2 * place] = (uint8_t)names[span];
        packed_names[2 * place + 1] = (uint8_t)(names[span] >> 8);
        packed_depths[place] = (uint8_t)depth;
    }
    uint64_t duration = levels[1].last_edge - starts[first];
    if ((all_gaps | duration) > PACKED_LONGEST_RUN ||
        (span < thread->n_span_start && depths[span] > top))
        return 0;
    packer->entries[packer->entry_count++] =
        (struct packer_entry){(uint16_t)first, (uint16_t)(span - first), (uint32_t)duration};
    packer->span_count = place;
    return span - first;
}

/* Spans that were open before the message, or still are, stay. */
static bool take_spans(struct span_packer *packer, const Profd__Thread *thread,
                       Profd__PackedSpans *packed)
{
    for (size_t span = 0, taken = 0; span < thread->n_span_start; span += taken) {
        if (span < thread->n_earlier_child_time || thread->span_flags.data[span] != 0) {
            packer->places[span] = (uint16_t)(STAYS | packer->entry_count);
            packer->entries[packer->entry_count++] = (struct packer_entry){(uint16_t)span};
            taken = 1;
        } else if ((taken = take_run(packer, thread, span, packed)) == 0) {
            return false;
        }
    }
    return packer->span_count >= PACKED_LEAST_SPANS;
}

/* The first forms are the depths, so that each span has one already. */
static bool add_depth_forms(struct span_packer *packer, const uint8_t *depths)
{
    enum {
        BLOCK = 16 /* a fixed length is what gets the inner loop vectorised */
    };
    uint8_t deepest[BLOCK] = {0};
    for (size_t done = 0; done < packer->span_count; done += BLOCK) {
        const uint8_t *block = depths + MIN(done, packer->span_count - BLOCK);
        for (size_t within = 0; within < BLOCK; within++)
            deepest[within] = MAX(deepest[within], block[within]);
    }
    for (size_t within = 0; within < BLOCK; within++) {
        while (packer->forms.count <= deepest[within]) {
            if (span_forms_intern(&packer->forms, 0, (unsigned)packer->forms.count) < 0)
                return false;
        }
    }
    return true;
}

static bool has_packed_error(const struct span_packer *packer, const Profd__Thread *thread)
{
    for (size_t point = 0; point < thread->n_point_time; point++) {
        uint32_t span = thread->point_span[point];
        if (thread->point_kind.data[point] == PROFD__POINT_KIND__ERROR && span > 0 &&
            packer->places[span - 1] < STAYS)
            return true;
    }
    return false;
}

/* ---- Arguments ---- */

static inline unsigned place_of_owner(const struct span_packer *packer, uint32_t owner)
{
    return owner % 2 ? STAYS : packer->places[owner / 2];
}

/* Past the most that there may be, they are all the last. */
static inline unsigned own_string(struct span_packer *packer, uint32_t string)
{
    if (UNLIKELY(packer->own_string_plus_one[string] == 0)) {
        if (packer->string_count == PACKED_MOST_STRINGS)
            return PACKED_MOST_STRINGS - 1;
        packer->last_integers[packer->string_count] = 0;
        packer->strings[packer->string_count++] = string;
        packer->own_string_plus_one[string] = (uint16_t)packer->string_count;
    }
    return packer->own_string_plus_one[string] - 1U;
}

struct value_columns {
    uint8_t *texts;
    uint8_t *numbers;
};

/* Gives its span the key, and appends the value. False if the span can have no such form. */
static inline bool take_arg(struct span_packer *packer, const Profd__Thread *thread, size_t arg,
                            uint8_t *form, struct value_columns *columns)
{
    unsigned type = thread->arg_type.data[arg];
    unsigned key = own_string(packer, thread->arg_key[arg]);
    uint64_t value = (uint64_t)thread->arg_value[arg];
    int longer = span_forms_intern(&packer->forms, *form + 1U, key << PACKED_TYPE_BITS | type);
    *form = (uint8_t)longer;
    if (type == PROFD__ARG_TYPE__STRING) {
        columns->texts = varint_write(columns->texts, own_string(packer, (uint32_t)value));
    } else if (type == PROFD__ARG_TYPE__DOUBLE) {
        columns->numbers = varint_write(columns->numbers, __builtin_bswap64(value));
    } else {
        columns->numbers =
            varint_write(columns->numbers, zigzag(value - packer->last_integers[key]));
        packer->last_integers[key] = value;
    }
    return longer >= 0;
}

/* An argument that was set after a child's comes later than that. */
static void sort_args(struct span_packer *packer, const Profd__Thread *thread)
{
    uint32_t *next = memset(packer->next_arg, 0, packer->span_count * sizeof *next);
    for (size_t arg = 0; arg < thread->n_arg_owner; arg++) {
        unsigned place = place_of_owner(packer, thread->arg_owner[arg]);
        if (place < STAYS)
            next[place]++;
    }
    for (uint32_t place = 0, before = 0; place < packer->span_count; place++) {
        uint32_t count = next[place];
        next[place] = before;
        before += count;
    }
    for (uint32_t arg = 0; arg < thread->n_arg_owner; arg++) {
        unsigned place = place_of_owner(packer, thread->arg_owner[arg]);
        if (place < STAYS)
            packer->arg_order[next[place]++] = arg;
    }
}

/* Lists the packed spans' arguments in the spans' order, and after them the rest. Returns how many
 * the first are. */
static size_t list_args(struct span_packer *packer, const Profd__Thread *thread)
{
    size_t packed = 0;
    size_t staying = thread->n_arg_owner;
    unsigned last_place = 0;
    bool is_sorted = true;
    for (uint32_t arg = 0; arg < thread->n_arg_owner; arg++) {
        unsigned place = place_of_owner(packer, thread->arg_owner[arg]);
        if (UNLIKELY(place >= STAYS)) {
            packer->arg_order[--staying] = arg;
            continue;
        }
        packer->arg_order[packed++] = arg;
        is_sorted &= place >= last_place;
        last_place = place;
    }
    if (!is_sorted)
        sort_args(packer, thread);
    return packed;
}

static ProtobufCBinaryData bytes_between(uint8_t *start, const uint8_t *end)
{
    return (ProtobufCBinaryData){(size_t)(end - start), start};
}

/* Returns the end of what it has written, or NULL. */
static uint8_t *take_args(struct span_packer *packer, const Profd__Thread *thread, size_t count,
                          Profd__PackedSpans *packed, uint8_t *output)
{
    const Profd__Thread columns = *thread;
    uint8_t *const first_number = output + 2 * count;
    uint8_t *const forms = packed->forms.data;
    struct value_columns values = {output, first_number};
    for (size_t index = 0; index < count; index++) {
        uint32_t arg = packer->arg_order[index];
        if (!take_arg(packer, &columns, arg, &forms[packer->places[columns.arg_owner[arg] / 2]],
                      &values))
            return NULL;
    }
    packed->texts = bytes_between(output, values.texts);
    size_t size = (size_t)(values.numbers - first_number);
    packed->numbers = (ProtobufCBinaryData){size, memmove(values.texts, first_number, size)};
    return packer->string_count < PACKED_MOST_STRINGS ? values.texts + size : NULL;
}

/* ---- What stays in the usual columns ---- */

static void keep_entries(const struct span_packer *packer, Profd__Thread *thread,
                         Profd__PackedSpans *packed)
{
    for (size_t index = 0; index < packer->entry_count; index++) {
        struct packer_entry entry = packer->entries[index];
        bool is_run = entry.run_spans > 0;
        thread->span_start[index] = thread->span_start[entry.span];
        thread->span_duration[index] =
            is_run ? entry.run_duration : thread->span_duration[entry.span];
        thread->span_name[index] = is_run ? PACKED_RUN : thread->span_name[entry.span];
        thread->span_depth[index] = thread->span_depth[entry.span];
        thread->span_flags.data[index] = thread->span_flags.data[entry.span];
        if (is_run)
            packed->run_spans[packed->n_run_spans++] = entry.run_spans;
    }
    thread->n_span_start = packer->entry_count;
    for (size_t point = 0; point < thread->n_point_time; point++) {
        uint32_t *span = &thread->point_span[point];
        if (*span == 0)
            continue;
        uint32_t place = packer->places[*span - 1];
        *span = 1 + (place >= STAYS ? place - STAYS : (uint32_t)packer->entry_count + place);
    }
}

static void keep_args(const struct span_packer *packer, Profd__Thread *thread, size_t packed_count)
{
    size_t kept = 0;
    for (size_t index = thread->n_arg_owner; index-- > packed_count; kept++) {
        uint32_t arg = packer->arg_order[index];
        uint32_t owner = thread->arg_owner[arg];
        thread->arg_owner[kept] = owner % 2 ? owner : 2U * (packer->places[owner / 2] - STAYS);
        thread->arg_key[kept] = thread->arg_key[arg];
        thread->arg_type.data[kept] = thread->arg_type.data[arg];
        thread->arg_value[kept] = thread->arg_value[arg];
    }
    thread->n_arg_owner = kept;
}

/* ---- The whole ---- */

static void reset(struct span_packer *packer)
{
    while (packer->string_count > 0)
        packer->own_string_plus_one[packer->strings[--packer->string_count]] = 0;
    packer->forms = (struct span_forms){0};
    packer->span_count = packer->entry_count = 0;
}

size_t span_packer_pack(struct span_packer *packer, Profd__Thread *thread, uint64_t *room)
{
    size_t most = thread->n_span_start;
    if (most < PACKED_LEAST_SPANS || most > PACKED_MOST_SPANS ||
        thread->n_arg_owner > PACKED_MOST_ARGS)
        return 0;
    reset(packer);
    Profd__PackedSpans *packed = (void *)room;
    profd__packed_spans__init(packed);
    packed->names.data = (uint8_t *)(packed + 1);
    packed->forms.data = packed->names.data + 2 * most;
    if (!take_spans(packer, thread, packed) || !add_depth_forms(packer, packed->forms.data) ||
        has_packed_error(packer, thread))
        return 0;
    size_t count = packed->forms.len = packer->span_count;
    packed->names.len = 2 * count;
    size_t arg_count = list_args(packer, thread);
    uint8_t *output = take_args(packer, thread, arg_count, packed, packed->forms.data + count);
    if (!output)
        return 0;
    packed->time_classes = (ProtobufCBinaryData){2 * count, output};
    uint8_t *bits = output + 2 * count;
    output = packed_times_write(packer->edges, count, output, bits);
    packed->time_bits = bytes_between(bits, output);
    packed->form_table = bytes_between(output, span_forms_write(&packer->forms, output));

    size_t size = (size_t)(output - (uint8_t *)room) + packed->form_table.len;
    packed->strings = (uint32_t *)(room + (size + sizeof *room - 1) / sizeof *room);
    packed->n_strings = packer->string_count;
    packed->run_spans =
        mempcpy(packed->strings, packer->strings, packed->n_strings * sizeof *packed->strings);
    keep_entries(packer, thread, packed);
    keep_args(packer, thread, arg_count);
    thread->packed = packed;
    return (size_t)((uint8_t *)(packed->run_spans + packed->n_run_spans) - (uint8_t *)room);
}
