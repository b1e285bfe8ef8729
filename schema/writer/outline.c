/* Replacing chunks of detail with what the outline keeps of them. */
#include "schema/writer/state.h"

struct extremes {
    size_t least;
    size_t greatest;
    size_t last_plus_one;
};

static double value_at(const struct event_list *samples, size_t index)
{
    return bits_to_double(samples->events[index].value);
}

static struct map_key minute_of(const struct event *sample)
{
    return MAP_KEY(sample->name_id, sample->ts / MINUTE);
}

int64_t outline_downsample(struct writer *writer, struct event_list *samples)
{
    CLEANUP(hash_map_free) struct hash_map minutes = HASH_MAP_OF(struct extremes);
    for (size_t index = 0; index < samples->count; index++) {
        struct extremes *minute =
            check_allocated(writer, hash_map_put(&minutes, minute_of(&samples->events[index])));
        if (!minute)
            return 0;
        bool is_first = minute->last_plus_one == 0;
        if (is_first || value_at(samples, index) < value_at(samples, minute->least))
            minute->least = index;
        if (is_first || value_at(samples, index) > value_at(samples, minute->greatest))
            minute->greatest = index;
        minute->last_plus_one = index + 1;
    }
    size_t count = samples->count;
    samples->count = 0;
    for (size_t index = 0; index < count; index++) {
        const struct extremes *minute = hash_map_get(&minutes, minute_of(&samples->events[index]));
        if (index == minute->least || index == minute->greatest ||
            index + 1 == minute->last_plus_one)
            samples->events[samples->count++] = samples->events[index];
    }
    return (int64_t)(count - samples->count);
}

struct outlining {
    struct event_list loaded;
    struct event_list kept;
    int64_t events_removed;
    int64_t bytes_kept;
};

static void outlining_free(struct outlining *outlining)
{
    event_list_free(&outlining->loaded);
    event_list_free(&outlining->kept);
}

static void keep_outline_of(struct writer *writer, const struct stored_chunk *chunk,
                            struct outlining *outlining)
{
    struct event_list *loaded = &outlining->loaded;
    enum event_kind kind = chunk->track.kind;
    if (!chunks_load(writer, kind, chunk->id, loaded))
        return;
    if (kind == EVENT_SAMPLES) {
        stacks_summarise(writer, loaded, &outlining->kept);
        return;
    }
    if (kind_traits(kind)->is_level) {
        counter_marks_change(&writer->sql, chunk->track.process_id, loaded, MARKS_REMOVE);
        outline_downsample(writer, loaded);
    }
    for (const struct event *event = loaded->events; event < loaded->events + loaded->count;
         event++) {
        if (outline_keeps(kind, event->dur, event->flags))
            sql_check_memory(&writer->sql, event_list_copy(&outlining->kept, loaded, event));
    }
}

static void write_outline(struct writer *writer, struct chunk_track track,
                          struct outlining *outlining)
{
    struct event_list *kept = &outlining->kept;
    if (kept->count == 0 || !sql_check_memory(&writer->sql, event_list_sort(kept, track.kind)))
        return;
    if (kind_traits(track.kind)->is_level)
        outline_downsample(writer, kept);
    track.stage = STAGE_OUTLINE;
    chunks_insert(writer, &track, kept, kept->count < SMALL_CHUNK_EVENTS && !chunk_is_full(kept));
    outlining->events_removed -= (int64_t)kept->count;
    outlining->bytes_kept += (int64_t)writer->buffers.output.data.size + CHUNK_ROW_BYTES;
    event_list_clear(kept);
}

static int compare_tracks(const struct chunk_track *a, const struct chunk_track *b)
{
    if (a->process_id != b->process_id)
        return COMPARE(a->process_id, b->process_id);
    return a->thread_id != b->thread_id ? COMPARE(a->thread_id, b->thread_id)
                                        : COMPARE(a->kind, b->kind);
}

static int compare_by_track(const void *first, const void *second)
{
    const struct stored_chunk *a = first;
    const struct stored_chunk *b = second;
    int order = compare_tracks(&a->track, &b->track);
    return order != 0 ? order : COMPARE(a->id, b->id);
}

int64_t outline_replace_chunks(struct writer *writer, struct stored_chunks *chunks,
                               struct hash_map *removals)
{
    CLEANUP(outlining_free) struct outlining outlining = {0};
    ARRAY_SORT(chunks->items, chunks->count, compare_by_track);
    for (size_t index = 0; index < chunks->count; index++) {
        const struct stored_chunk *chunk = &chunks->items[index];
        if (chunk->track.kind == EVENT_ALLOCATION)
            memory_cover(writer, chunk->track.process_id, chunk->last_ts);
        if (chunk->has_outline)
            keep_outline_of(writer, chunk, &outlining);
        chunks_remove(writer, chunk->id);
        outlining.events_removed = chunk->events;
        if (index + 1 == chunks->count || compare_tracks(&chunk->track, &chunk[1].track) != 0 ||
            chunk_is_full(&outlining.kept))
            write_outline(writer, chunk->track, &outlining);
        removals_add(writer, removals, chunk->track.process_id, outlining.events_removed,
                     chunk->last_ts + 1);
    }
    return outlining.bytes_kept;
}
