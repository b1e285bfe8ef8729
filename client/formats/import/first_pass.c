/* The first pass: each event becomes a record, or is counted as skipped. */
#include "client/formats/import/state.h"

#include "client/formats/import/json_scan.h"
#include "common/utf8.h"
#include "proto/wire/wire_limits.h"
#include "schema/codec/stack_event.h"

enum {
    MAX_DEVICE = 1 << 16
};

static uint64_t mix(uint64_t hash, struct text text)
{
    for (size_t index = 0; index < text.size; index++)
        hash = (hash ^ (unsigned char)text.data[index]) * 0x100000001b3U;
    return (hash ^ hash >> 31 ^ 0xff) * 0x9e3779b97f4a7c15U;
}

static uint64_t pairing_key(const struct trace_event *event, struct text name, struct text id)
{
    uint64_t key = mix(mix(mix(mix(1, event->category), name), id), event->scope);
    return event->flags & TRACE_HAS_LOCAL_ID ? mix(key, event->pid) : key;
}

/* Decimal or hexadecimal; any other spelling gets a number that stands for it. */
static int64_t number_in(struct text id, bool *is_number)
{
    char digits[24] = "";
    memcpy(digits, id.data, id.size < sizeof digits ? id.size : 0);
    char *end = NULL;
    uint64_t number = strtoull(digits, &end, digits[1] == 'x' ? 16 : 10);
    *is_number = id.size > 0 && (size_t)(end - digits) == id.size;
    return (int64_t)(*is_number ? number : mix(1, id));
}

/* A bit for the argument, or 0 if the event has no such integer. */
static uint64_t find_integer(const struct trace_event *event, const char *key, int64_t *value)
{
    const struct text wanted = text_of(key);
    for (size_t index = event->arg_count; index-- > 0;) {
        const struct trace_arg *arg = &event->args[index];
        if (!text_equal(arg->key, wanted))
            continue;
        bool is_number = arg->type == ARG_INT;
        *value = arg->type == ARG_STRING ? number_in(arg->text, &is_number) : arg->value;
        return (uint64_t)is_number << index;
    }
    return 0;
}

/* `left_out` has a bit for each argument that the record holds in another way. */
static void add_record(struct import *import, const struct import_record *head,
                       const struct trace_event *event, uint64_t left_out)
{
    size_t size = sizeof *head + sizeof(uint64_t);
    for (size_t index = 0; index < event->arg_count; index++)
        size +=
            sizeof(struct packed_arg) + event->args[index].key.size + event->args[index].text.size;
    struct import_record *record = sorter_reserve(&import->sorter, size);
    if (!record)
        return;
    *record = *head;
    char *place = (char *)(record + 1);
    for (size_t index = 0; index < event->arg_count; index++) {
        const struct trace_arg *arg = &event->args[index];
        if (left_out >> index & 1)
            continue;
        bool is_text = arg_is_text(arg->type);
        struct packed_arg packed = {is_text ? (int64_t)arg->text.size : arg->value,
                                    (uint32_t)arg->key.size, arg->type};
        place = mempcpy(mempcpy(place, &packed, sizeof packed), arg->key.data, arg->key.size);
        if (is_text)
            place = mempcpy(place, arg->text.data, arg->text.size);
        record->arg_count++;
    }
    memset(place, 0, sizeof(uint64_t));
    record->size = (uint32_t)(place - (char *)record + 7) & ~7U;
    sorter_add(&import->sorter, record);
    import->trace.first_ts = MIN(import->trace.first_ts, head->ts);
    import->trace.last_ts = MAX(import->trace.last_ts, head->ts + head->dur);
}

/* ---- Spans ---- */

/* Each of these gives the arguments that it has moved into the record. */
static uint64_t describe_work(struct import *import, const struct trace_event *event,
                              struct import_record *record)
{
    int64_t device = 0;
    int64_t stream = 0;
    uint64_t bits[] = {find_integer(event, "device", &device),
                       find_integer(event, "stream", &stream),
                       find_integer(event, "correlation", &record->id)};
    if (!bits[0] || !bits[1] || !bits[2] || device < 0 || device >= MAX_DEVICE ||
        stream < INT32_MIN || stream > UINT32_MAX)
        return 0;
    record->kind = RECORD_OF_WORK;
    record->key = (uint64_t)device << 32 | (uint32_t)stream;
    import->trace.has_gpu_work = true;
    /* A GPU's track holds that stream as -1, so its own spelling stays an argument. */
    return bits[0] | (stream > INT32_MAX ? 0 : bits[1]) | bits[2];
}

static uint64_t describe_span(struct import *import, const struct trace_event *event,
                              struct import_record *record)
{
    bool is_step = false;
    switch (record->role) {
    case ROLE_KERNEL:
    case ROLE_TRANSFER:
    case ROLE_SYNC:
        return describe_work(import, event, record);
    case ROLE_CALL: {
        uint64_t bit = find_integer(event, "correlation", &record->id);
        record->kind = bit ? RECORD_OF_CALL : RECORD_OF_SPAN;
        return bit;
    }
    case ROLE_STEP: {
        const char *digits = (const char *)memchr(event->name.data, '#', event->name.size) + 1;
        size_t size = (size_t)(event->name.data + event->name.size - digits);
        record->id = number_in((struct text){digits, size}, &is_step);
        record->role = is_step ? ROLE_STEP : ROLE_NONE;
        return 0;
    }
    case ROLE_OWN_STEP:
        record->role = find_integer(event, "step", &record->id) ? ROLE_OWN_STEP : ROLE_NONE;
        return 0;
    case ROLE_OWN_GAP:
        record->id = find_integer(event, "events", &record->id) ? MAX(record->id, -1) : -1;
        return 0;
    default:
        /* This is how TensorFlow and JAX mark a step. */
        if (record->role == ROLE_NONE && find_integer(event, "step_num", &record->id))
            record->role = ROLE_STEP;
        return 0;
    }
}

static void note_host(struct process_table *table, const struct import_record *record)
{
    struct imported_process *process = table->threads[record->thread]->process;
    table->has_several_hosts |= table->host && table->host != process;
    table->host = process;
}

static void add_span(struct import *import, const struct trace_event *event,
                     struct import_record *record)
{
    bool is_number = false;
    uint64_t moved = 0;
    record->kind = event->phase == 'X' ? RECORD_OF_SPAN : RECORD_OF_BEGIN;
    if (event->phase == 'X' && (event->flags & TRACE_HAS_DUR)) {
        record->dur = event->dur;
        moved = describe_span(import, event, record);
    } else {
        record->role = ROLE_NONE;
    }
    if (event->bind_id.size > 0 && record->kind <= RECORD_OF_SPAN && record->role < ROLE_STEP) {
        record->key = mix(0, event->bind_id);
        record->id = number_in(event->bind_id, &is_number);
    } else {
        record->flags &= (uint8_t) ~(TRACE_FLOWS_IN | TRACE_FLOWS_OUT);
    }
    if (record->role == ROLE_OPERATOR || record->role == ROLE_CALL)
        note_host(&import->table, record);
    add_record(import, record, event, moved);
}

/* ---- Counters ---- */

static bool value_of(const struct trace_arg *arg, double *value)
{
    char copy[64] = "";
    char *end = copy;
    if (arg->type == ARG_STRING && arg->text.size < sizeof copy)
        *value = strtod(memcpy(copy, arg->text.data, arg->text.size), &end);
    else if (!arg_is_text(arg->type))
        *value = arg->type == ARG_INT ? (double)arg->value : bits_to_double(arg->value);
    return !arg_is_text(arg->type) || (end > copy && (size_t)(end - copy) == arg->text.size);
}

/* Each argument is a series of its own, named as Perfetto names it unless that only repeats. */
static void add_samples(struct import *import, const struct trace_event *event,
                        struct import_record *record)
{
    AUTO_BUFFER name = {0};
    import->problems->skips[LOSS_IMPORT_COUNTER] += event->arg_count == 0;
    for (const struct trace_arg *arg = event->args; arg < event->args + event->arg_count; arg++) {
        double value = 0;
        if (!value_of(arg, &value)) {
            import->problems->skips[LOSS_IMPORT_COUNTER]++;
            continue;
        }
        buffer_clear(&name);
        buffer_append(&name, event->name.data, event->name.size);
        if (event->id.size > 0 && !text_equal(event->id, event->category))
            buffer_printf(&name, " id: %.*s", (int)event->id.size, event->id.data);
        if (!text_equal(arg->key, event->name) &&
            (event->arg_count > 1 || !text_equal(arg->key, text_of("value"))))
            buffer_printf(&name, " %.*s", (int)arg->key.size, arg->key.data);
        import_has_memory(import, !name.failed);
        record->kind = RECORD_OF_COUNTER;
        record->role = ROLE_NONE;
        record->name_id =
            import_name(import, event->category, utf8_cut(buffer_text(&name), MAX_STRING_SIZE).kept)
                .id;
        record->id = double_to_bits(value);
        add_record(import, record, event, UINT64_MAX);
    }
}

/* ---- Async spans and flows ---- */

/* MXNet and clang give many spans one id, and write each end straight after its begin. */
static bool ends_last_record(struct import *import, const struct trace_event *event,
                             const struct import_record *end)
{
    struct import_record *last = sorter_last(&import->sorter);
    if (!last || last->kind != RECORD_OF_ASYNC_BEGIN || last->key != end->key ||
        last->thread != end->thread || last->name_id != end->name_id || last->ts > end->ts ||
        event->arg_count > 0)
        return false;
    last->kind = RECORD_OF_ASYNC_SPAN;
    last->dur = end->ts - last->ts;
    import->trace.last_ts = MAX(import->trace.last_ts, end->ts);
    return true;
}

static void add_paired(struct import *import, const struct trace_event *event,
                       struct import_record *record, enum record_kind kind)
{
    bool is_number = false;
    record->kind = (uint8_t)kind;
    record->key =
        pairing_key(event, kind >= RECORD_OF_FLOW_START ? event->name : text_of(""), event->id);
    record->id = number_in(event->id, &is_number);
    if (record->role != ROLE_LAUNCH_ARROW || kind < RECORD_OF_FLOW_START)
        record->role = ROLE_NONE;
    if (kind != RECORD_OF_ASYNC_END || !ends_last_record(import, event, record))
        add_record(import, record, event, 0);
}

static void add_by_phase(struct import *import, const struct trace_event *event,
                         struct import_record *record)
{
    static const uint8_t paired_kinds[UINT8_MAX + 1] = {
        ['b'] = RECORD_OF_ASYNC_BEGIN, ['S'] = RECORD_OF_ASYNC_BEGIN, ['e'] = RECORD_OF_ASYNC_END,
        ['F'] = RECORD_OF_ASYNC_END,   ['s'] = RECORD_OF_FLOW_START,  ['t'] = RECORD_OF_FLOW_STEP,
        ['f'] = RECORD_OF_FLOW_END,
    };
    uint8_t phase = (uint8_t)event->phase;
    if (phase == 'X' || phase == 'B') {
        add_span(import, event, record);
    } else if (phase == 'C') {
        add_samples(import, event, record);
    } else if (paired_kinds[phase] != 0) {
        add_paired(import, event, record, paired_kinds[phase]);
    } else {
        record->kind = phase == 'E' ? RECORD_OF_END : RECORD_OF_INSTANT;
        if (record->role != ROLE_OWN_ERROR || phase == 'E')
            record->role = ROLE_NONE;
        add_record(import, record, event, 0);
    }
}

static bool is_known_phase(char phase)
{
    return phase == 'X' || strchr("BECbeSFstfiIRnTp", phase);
}

static void take_timed(struct import *import, const struct trace_event *event)
{
    int64_t thread = process_table_thread_of(import, event);
    if (thread < 0) {
        import->problems->skips[LOSS_TOO_MANY_OPEN]++;
        return;
    }
    struct import_record record = {
        .ts = event->ts, .thread = (uint32_t)thread, .flags = (uint8_t)event->flags};
    if (event->phase != 'C' &&
        (event->name.size > 0 || (event->phase != 'E' && event->phase != 'e'))) {
        struct known_name name = import_name(import, event->category, event->name);
        record.name_id = name.id;
        record.role = (uint8_t)name.role;
    }
    add_by_phase(import, event, &record);
}

bool first_pass_take_event(struct import *import, const struct trace_event *event)
{
    if (event->phase == 'M')
        process_table_take_metadata(import, event);
    else if (UNLIKELY(!is_known_phase(event->phase)))
        import->problems->skips[LOSS_IMPORT_PHASE]++;
    else if (UNLIKELY((event->flags & (TRACE_HAS_TS | TRACE_HAS_BAD_TIME)) != TRACE_HAS_TS ||
                      (event->phase == 'X' &&
                       (event->dur < 0 || event->ts + event->dur >= (int64_t)JSON_LATEST_TIME))))
        import->problems->skips[LOSS_IMPORT_TIME]++;
    else if (UNLIKELY(text_equal(event->category, text_of(FRAME_CATEGORY))))
        import->problems->skips[LOSS_IMPORT_STACKS]++;
    else
        take_timed(import, event);
    return !import->sql->error && !import->sorter.error;
}
