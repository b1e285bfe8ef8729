/* Counters that the daemon measures itself. They are not counted among the events, stored or lost.
 */
#include "schema/writer/state.h"

/* A counter holds its value, so only a change is stored. */
static void add_sample(struct writer *writer, struct process_state *process, int64_t ts,
                       const struct sample *sample)
{
    const char *usual = process->id ? "profd.process" : "profd.host";
    int64_t name_id =
        writer_name_id(writer, process, text_of(sample->category ? sample->category : usual),
                       text_of(sample->name));
    struct map_key key = MAP_KEY(name_id, 0);
    const int64_t *known = hash_map_get(&process->points.sampled, key);
    if (known && *known == double_to_bits(sample->value))
        return;
    struct event_list *list = &process->points.events[EVENT_COUNTER];
    int64_t *last = hash_map_put(&process->points.sampled, key);
    struct event *event = check_allocated(writer, last ? event_list_append(list) : NULL);
    if (!event)
        return;
    event->ts = ts;
    event->name_id = name_id;
    event->value = *last = double_to_bits(sample->value);
    process->has_changed = true;
}

void writer_add_samples(struct writer *writer, const struct stream_source *source, int64_t time,
                        const struct sample *samples, size_t count)
{
    int64_t ts = time + writer->time.clock_offset;
    if (writer->time.is_finished || ts < writer->time.plain_from || ts >= writer->time.stop_ts)
        return;
    writer_advance(writer, time + 1);
    struct stream_state *stream = source ? stream_state_for(writer, source) : NULL;
    if (!source && !writer->live.host)
        writer->live.host = process_state_new(writer, 0, 0);
    struct process_state *process = stream ? stream->process : writer->live.host;
    /* A process with two copies of the library is sampled for each. */
    if (!process || (source && (!stream || process->streams.next != &stream->link)))
        return;
    for (size_t index = 0; index < count; index++)
        add_sample(writer, process, ts, &samples[index]);
}
