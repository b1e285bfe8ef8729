/*
 * Perfetto's protobuf, as track events.
 *
 * A slice's end is written right after its begin. Perfetto sorts by time and keeps the file's order
 * among equals, which puts every end before a begin at the same time, and a flow after both.
 */
#include "client/formats/export/timeline/encoder.h"

#include "client/formats/export/perfetto/packets.h"
#include "client/formats/files/protobuf.h"

#include <inttypes.h>
#include <stdio.h>

struct perfetto {
    struct encoder encoder;
    struct packets packets;
    struct hash_map counter_uuids; /* by pid and name */
    int64_t last_uuid;             /* of counters and async spans, which stay below any process's */
    int64_t unended_uuid;          /* the track of the slice that is being written, or 0 */
    int64_t unended_until;
    struct text rank;
    struct buffer text;
};

static inline struct perfetto *perfetto_of(struct encoder *encoder)
{
    return (struct perfetto *)encoder;
}

static inline int64_t uuid_of(struct track track)
{
    return (int64_t)track.pid << 32 | track.tid;
}

/* ---- The file ---- */

static void start(struct encoder *encoder, struct text rank)
{
    struct perfetto *perfetto = perfetto_of(encoder);
    perfetto->packets.output = encoder->output;
    perfetto->counter_uuids = HASH_MAP_OF(int64_t);
    perfetto->rank = rank;
}

static void add_metadata(struct buffer *run, const char *key, struct text text)
{
    size_t entry = protobuf_open(run, CHROME_EVENTS_METADATA);
    protobuf_string(run, METADATA_NAME, text_of(key));
    protobuf_string(run, METADATA_STRING, text);
    protobuf_close(run, entry);
}

/* In one packet, as Perfetto puts a number into the keys of any further one. */
static void write_metadata(struct perfetto *perfetto, struct text summary)
{
    struct buffer *run = &perfetto->packets.run;
    char base[32];
    snprintf(base, sizeof base, "%" PRId64, perfetto->encoder.base);
    packets_open(&perfetto->packets, perfetto->encoder.from, PACKET_CHROME_EVENTS);
    add_metadata(run, "baseTimeNanoseconds", text_of(base));
    if (perfetto->rank.size > 0)
        add_metadata(run, "distributedInfo", perfetto->rank);
    add_metadata(run, "profd", summary);
    packets_close(&perfetto->packets);
}

static void finish(struct encoder *encoder, struct text summary)
{
    struct perfetto *perfetto = perfetto_of(encoder);
    write_metadata(perfetto, summary);
    encoder->output->pending.failed |= perfetto->text.failed;
    packets_finish(&perfetto->packets);
    hash_map_free(&perfetto->counter_uuids);
    buffer_free(&perfetto->text);
}

/* ---- Tracks ---- */

static struct buffer *open_descriptor(struct perfetto *perfetto, int64_t uuid)
{
    packets_open(&perfetto->packets, perfetto->encoder.from, PACKET_TRACK_DESCRIPTOR);
    protobuf_integer(&perfetto->packets.run, DESCRIPTOR_UUID, uuid);
    return &perfetto->packets.run;
}

static void name_track(struct encoder *encoder, struct track track, struct text name)
{
    struct buffer *run = open_descriptor(perfetto_of(encoder), uuid_of(track));
    size_t described = protobuf_open(run, track.tid ? DESCRIPTOR_THREAD : DESCRIPTOR_PROCESS);
    protobuf_integer(run, DESCRIBED_PID, track.pid);
    if (track.tid)
        protobuf_integer(run, DESCRIBED_TID, track.tid);
    protobuf_string(run, track.tid ? DESCRIBED_THREAD_NAME : DESCRIBED_PROCESS_NAME, name);
    protobuf_close(run, described);
    packets_close(&perfetto_of(encoder)->packets);
}

static void name_chart(struct encoder *encoder, struct track chart, struct track thread,
                       struct text name)
{
    struct buffer *run = open_descriptor(perfetto_of(encoder), uuid_of(chart));
    protobuf_integer(run, DESCRIPTOR_PARENT_UUID, uuid_of(thread));
    protobuf_string(run, DESCRIPTOR_NAME, name);
    packets_close(&perfetto_of(encoder)->packets);
}

static int64_t add_track_to_process(struct perfetto *perfetto, int32_t pid, struct text name,
                                    bool is_counter)
{
    struct buffer *run = open_descriptor(perfetto, ++perfetto->last_uuid);
    protobuf_integer(run, DESCRIPTOR_PARENT_UUID, uuid_of((struct track){pid, 0}));
    protobuf_string(run, DESCRIPTOR_NAME, name);
    if (is_counter)
        protobuf_bytes(run, DESCRIPTOR_COUNTER, text_of(""));
    packets_close(&perfetto->packets);
    return perfetto->last_uuid;
}

static int64_t add_counter(struct perfetto *perfetto, const struct name *name,
                           const struct sample *sample)
{
    struct buffer *label = &perfetto->text;
    label->size = 0;
    buffer_append(label, name->text.data, name->text.size);
    if (sample->shares_name)
        buffer_printf(label, " (%.*s)", (int)name->category.size, name->category.data);
    return add_track_to_process(perfetto, sample->pid, buffer_text(label), true);
}

/* ---- Events ---- */

static struct buffer *open_event(struct perfetto *perfetto, enum track_event_type type,
                                 int64_t uuid, int64_t ts)
{
    struct buffer *run = &perfetto->packets.run;
    packets_open(&perfetto->packets, ts, PACKET_TRACK_EVENT);
    protobuf_integer(run, TRACK_EVENT_TRACK_UUID, uuid);
    if (type != TYPE_NONE)
        protobuf_integer(run, TRACK_EVENT_TYPE, type);
    return run;
}

static void add_name(struct packets *packets, const struct name *name)
{
    if (name->category.size > 0)
        protobuf_integer(&packets->run, TRACK_EVENT_CATEGORY_ID,
                         packets_intern(packets, INTERNED_CATEGORIES, name->category));
    protobuf_integer(&packets->run, TRACK_EVENT_NAME_ID,
                     packets_intern(packets, INTERNED_NAMES, name->text));
}

static void write_sample(struct encoder *encoder, const struct name *name,
                         const struct sample *sample)
{
    struct perfetto *perfetto = perfetto_of(encoder);
    int64_t *uuid = hash_map_put(&perfetto->counter_uuids, MAP_KEY(sample->pid, sample->name_id));
    if (!uuid) {
        encoder->output->pending.failed = true;
        return;
    }
    if (*uuid == 0)
        *uuid = add_counter(perfetto, name, sample);
    protobuf_double(open_event(perfetto, TYPE_COUNTER, *uuid, sample->ts), TRACK_EVENT_DOUBLE_VALUE,
                    sample->value);
    packets_close(&perfetto->packets);
}

static void begin_slice_on(struct perfetto *perfetto, int64_t uuid, const struct name *name,
                           int64_t start, int64_t end)
{
    open_event(perfetto, TYPE_SLICE_BEGIN, uuid, start);
    add_name(&perfetto->packets, name);
    perfetto->unended_uuid = uuid;
    perfetto->unended_until = end;
}

static void begin_slice(struct encoder *encoder, struct track track, const struct name *name,
                        int64_t start, int64_t end)
{
    begin_slice_on(perfetto_of(encoder), uuid_of(track), name, start, end);
}

/* A slice of no length looks the same as an instant, which would capture the thread's flows until
 * its next slice. */
static void begin_instant(struct encoder *encoder, struct track track, const struct name *name,
                          int64_t ts)
{
    begin_slice(encoder, track, name, ts, ts);
}

/* They overlap in any way, so each has a track. The viewer packs those of one name together. */
static void begin_async(struct encoder *encoder, const struct name *name,
                        const struct passage *passage, uint64_t id)
{
    struct perfetto *perfetto = perfetto_of(encoder);
    (void)id;
    int64_t uuid = add_track_to_process(perfetto, passage->start_track.pid, name->text, false);
    begin_slice_on(perfetto, uuid, name, passage->start, passage->end);
}

static void open_flow_edge(struct perfetto *perfetto, const struct name *name,
                           const struct passage *passage, bool is_end)
{
    struct track track = is_end ? passage->end_track : passage->start_track;
    struct buffer *run =
        open_event(perfetto, TYPE_NONE, uuid_of(track), is_end ? passage->end : passage->start);
    add_name(&perfetto->packets, name);
    size_t legacy = protobuf_open(run, TRACK_EVENT_LEGACY);
    protobuf_integer(run, LEGACY_PHASE, is_end ? 'f' : 's');
    protobuf_integer(run, LEGACY_UNSCOPED_ID, passage->serial);
    protobuf_integer(run, LEGACY_BIND_TO_ENCLOSING, is_end);
    protobuf_close(run, legacy);
}

/* Not as `flow_ids`, which point from whichever slice began first: a receiver that was already
 * waiting would seem to be the sender. */
static void begin_flow(struct encoder *encoder, const struct name *name,
                       const struct passage *passage)
{
    open_flow_edge(perfetto_of(encoder), name, passage, false);
    packets_close(&perfetto_of(encoder)->packets);
    open_flow_edge(perfetto_of(encoder), name, passage, true);
}

static void end_event(struct encoder *encoder)
{
    struct perfetto *perfetto = perfetto_of(encoder);
    packets_close(&perfetto->packets);
    if (perfetto->unended_uuid == 0)
        return;
    open_event(perfetto, TYPE_SLICE_END, perfetto->unended_uuid, perfetto->unended_until);
    packets_close(&perfetto->packets);
    perfetto->unended_uuid = 0;
}

/* ---- Arguments ---- */

static size_t open_annotation(struct packets *packets, struct text key)
{
    size_t start = protobuf_open(&packets->run, TRACK_EVENT_ANNOTATION);
    protobuf_integer(&packets->run, ANNOTATION_KEY_ID, packets_intern(packets, INTERNED_KEYS, key));
    return start;
}

static void add_value(struct encoder *encoder, struct text key, const struct value *value)
{
    struct packets *packets = &perfetto_of(encoder)->packets;
    size_t annotation = open_annotation(packets, key);
    if (value->type == VALUE_TRUE)
        protobuf_integer(&packets->run, ANNOTATION_BOOLEAN, true);
    else if (value->type == VALUE_REAL)
        protobuf_double(&packets->run, ANNOTATION_DOUBLE, value->real);
    else if (value->type == VALUE_TEXT)
        protobuf_string(&packets->run, ANNOTATION_STRING, value->text);
    else
        protobuf_integer(&packets->run, ANNOTATION_INTEGER, value->integer);
    protobuf_close(&packets->run, annotation);
}

static struct text key_clear_of_markers(struct perfetto *perfetto, struct text key)
{
    if (LIKELY(!arg_key_is_marker(key)))
        return key;
    perfetto->text.size = 0;
    buffer_printf(&perfetto->text, ARG_USER_PREFIX "%.*s", (int)key.size, key.data);
    return buffer_text(&perfetto->text);
}

static void add_argument(struct perfetto *perfetto, const struct string_table *strings,
                         const struct arg *arg)
{
    struct buffer *run = &perfetto->packets.run;
    struct text key = key_clear_of_markers(perfetto, string_table_get(strings, arg->key));
    size_t annotation = open_annotation(&perfetto->packets, key);
    if (arg_is_text(arg->type))
        protobuf_string(run, arg->type == ARG_JSON ? ANNOTATION_JSON : ANNOTATION_STRING,
                        string_table_get(strings, (size_t)arg->value));
    else if (arg->type == ARG_DOUBLE)
        protobuf_double(run, ANNOTATION_DOUBLE, bits_to_double(arg->value));
    else
        protobuf_integer(run, ANNOTATION_INTEGER, arg->value);
    protobuf_close(run, annotation);
}

static void add_arguments(struct encoder *encoder, const struct event_list *list,
                          const struct event *event)
{
    for (size_t index = 0; index < event->arg_count; index++)
        add_argument(perfetto_of(encoder), &list->strings, &list->args[event->first_arg + index]);
}

static const struct encoding encoding = {
    .state_size = sizeof(struct perfetto),
    .excludes_slice_ends = true,
    .start = start,
    .finish = finish,
    .name_track = name_track,
    .name_chart = name_chart,
    .write_sample = write_sample,
    .begin_slice = begin_slice,
    .begin_instant = begin_instant,
    .begin_async = begin_async,
    .begin_flow = begin_flow,
    .add_value = add_value,
    .add_arguments = add_arguments,
    .end_event = end_event,
};

static int write_trace(const struct export_job *job)
{
    return timeline_write(job, &encoding);
}

const struct export_format perfetto_format = {
    .name = "perfetto",
    .file = {".pftrace .perfetto-trace .perfetto_trace .perfetto .pb .trace ", "a Perfetto trace",
             "profctl export -o trace.pftrace"},
    .is_trace = true,
    .write = write_trace,
};
