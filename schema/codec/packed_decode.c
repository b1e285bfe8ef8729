/* Reads the chunks that packed_chunk.h describes. Trusts nothing in them. */
#include "proto/wire/time_coding.h"
#include "schema/codec/chunk_format.h"
#include "schema/codec/packed_chunk.h"

struct decoding {
    struct event_list *list;
    struct text sections[PACKED_SECTION_COUNT];
    struct byte_reader names;
    struct packed_times times;
    struct span_edges *edges;
    struct span_lengths *lengths;
    size_t next_span;
    bool wants_args;
    struct span_forms forms;
    struct packed_values values;
};

static int find_sections(struct byte_reader *input, struct decoding *decoding)
{
    struct byte_reader strings = byte_reader_of(chunk_read_section(input, TAG_STRINGS));
    int result = decoding->wants_args ? chunk_read_strings(&strings, &decoding->list->strings) : 0;
    for (unsigned index = 0; index < PACKED_SECTION_COUNT; index++)
        decoding->sections[index] = chunk_read_section(input, TAG_PACKED + index);
    const struct text *sections = decoding->sections;
    size_t count = decoding->list->count;
    if (result == 0 && (input->failed || strings.failed || sections[PACKED_FORMS].size != count ||
                        sections[PACKED_TIME_CLASSES].size != 2 * count ||
                        sections[PACKED_TIME_BITS].size < TIME_SLACK ||
                        !span_forms_read(&decoding->forms, sections[PACKED_FORM_TABLE],
                                         decoding->wants_args ? decoding->list->strings.count
                                                              : PACKED_MOST_STRINGS)))
        return -EBADMSG;
    return result;
}

static void write_spans(struct decoding *decoding, struct packed_run run, const uint8_t *forms,
                        size_t count)
{
    struct {
        int64_t last_edge;
        int64_t parent_id;
    } levels[PACKED_LEVELS + 1];
    levels[0].last_edge = run.ts;
    levels[0].parent_id = run.parent_id;
    const bool wants_args = decoding->wants_args;
    struct byte_reader names = decoding->names;
    struct event *restrict span = decoding->list->events + decoding->next_span;
    uint32_t first_arg = (uint32_t)decoding->list->arg_count;
    for (size_t index = 0; index < count; index++, span++) {
        const struct span_form *form = &decoding->forms.items[forms[index]];
        __typeof__(&levels[0]) level = &levels[form->depth];
        /* NOLINTNEXTLINE(clang-analyzer-core.*): in a sound run, the parent has set this level */
        span->ts = level->last_edge + decoding->edges[index].gap;
        span->dur = decoding->lengths[index].dur;
        span->id = run.first_id + (int64_t)index;
        span->span_id = level->parent_id;
        span->name_id = (int64_t)varint_read_wide(&names);
        span->child_dur = decoding->lengths[index].child_dur;
        span->depth = run.depth + form->depth;
        span->thread_id = span->flags = span->other_thread_id = span->other_span_id = 0;
        span->arg_count = wants_args ? form->arg_count : 0;
        span->first_arg = span->arg_count > 0 ? first_arg : 0;
        first_arg += span->arg_count;
        level->last_edge = span->ts + span->dur;
        level[1].last_edge = span->ts;
        level[1].parent_id = span->id;
    }
    decoding->names = names;
    decoding->next_span += count;
}

static bool write_args(struct decoding *decoding, const uint8_t *forms, size_t count)
{
    struct event_list *list = decoding->list;
    struct arg *restrict output = list->args + list->arg_count;
    bool is_sound = true;
    for (size_t index = 0; index < count; index++) {
        for (unsigned key = 0; key < decoding->forms.items[forms[index]].arg_count; key++) {
            struct packed_arg arg = packed_values_next(&decoding->values, forms[index], key);
            is_sound &= arg.type != ARG_STRING || arg.value < list->strings.count;
            *output++ = (struct arg){arg.key, arg.type, (int64_t)arg.value};
        }
    }
    list->arg_count = (size_t)(output - list->args);
    return is_sound;
}

static bool is_moderate(int64_t value)
{
    return value >= -CHUNK_MAX_TIME && value <= CHUNK_MAX_TIME - PACKED_LONGEST_RUN;
}

static int decode_run(struct decoding *decoding, struct packed_run run, size_t count)
{
    struct event_list *list = decoding->list;
    const uint8_t *forms =
        (const uint8_t *)decoding->sections[PACKED_FORMS].data + decoding->next_span;
    struct packed_counts counts = {0};
    if (count > list->count - decoding->next_span || !is_moderate(run.ts) ||
        !is_moderate(run.first_id) || !is_moderate(run.depth) ||
        !packed_run_is_sound(&decoding->forms, forms, count, &counts) ||
        packed_times_read(&decoding->times, decoding->edges, count) > PACKED_LONGEST_RUN)
        return -EBADMSG;
    packed_run_measure(&decoding->forms, forms, decoding->edges, count, decoding->lengths);
    write_spans(decoding, run, forms, count);
    if (counts.args == 0 || !decoding->wants_args)
        return 0;
    if (!ARRAY_RESERVE(list->args, list->arg_capacity, list->arg_count + counts.args))
        return -ENOMEM;
    return write_args(decoding, forms, count) ? 0 : -EBADMSG;
}

static int64_t read_changed(struct byte_reader *input, int64_t before)
{
    return (int64_t)((uint64_t)before + unzigzag(varint_read(input)));
}

static bool is_used_up(const struct byte_reader *input)
{
    return !input->failed && input->at == input->end;
}

static int decode_runs(struct decoding *decoding)
{
    struct byte_reader runs = byte_reader_of(decoding->sections[PACKED_RUNS]);
    for (struct packed_run run = {0}; runs.at < runs.end && !runs.failed;) {
        uint64_t heading = varint_read(&runs);
        run.ts = read_changed(&runs, run.ts);
        run.first_id = read_changed(&runs, run.first_id);
        run.parent_id = read_changed(&runs, run.parent_id);
        run.depth = read_changed(&runs, run.depth);
        if (heading % 2) {
            decoding->times.position = (decoding->times.position + 7) / 8 * 8;
            packed_values_restart(&decoding->values);
        }
        int result = decode_run(decoding, run, heading / 2);
        if (result < 0)
            return result;
    }
    bool are_args_done = !decoding->wants_args || (is_used_up(&decoding->values.texts) &&
                                                   is_used_up(&decoding->values.numbers));
    return is_used_up(&runs) && is_used_up(&decoding->names) && are_args_done &&
                   packed_times_are_done(&decoding->times) &&
                   decoding->next_span == decoding->list->count
               ? 0
               : -EBADMSG;
}

int packed_chunk_decode(struct chunk_codec *codec, struct byte_reader *input,
                        struct event_list *list)
{
    struct decoding decoding;
    decoding.list = list;
    decoding.wants_args = !codec->may_omit_arguments;
    int result = list->count <= PACKED_MOST_SPANS ? find_sections(input, &decoding) : -EBADMSG;
    if (result < 0)
        return result;
    buffer_clear(&codec->section);
    if (!buffer_reserve(&codec->section,
                        list->count * (sizeof *decoding.edges + sizeof *decoding.lengths)))
        return -ENOMEM;
    const struct text *sections = decoding.sections;
    decoding.edges = (void *)codec->section.data;
    decoding.lengths = (void *)(decoding.edges + list->count);
    decoding.next_span = 0;
    decoding.names = byte_reader_of(sections[PACKED_NAMES]);
    decoding.times = packed_times_of(bytes_of_text(sections[PACKED_TIME_CLASSES]),
                                     bytes_of_text(sections[PACKED_TIME_BITS]));
    packed_values_start(&decoding.values, &decoding.forms, sections[PACKED_TEXTS],
                        sections[PACKED_NUMBERS]);
    return decode_runs(&decoding);
}
