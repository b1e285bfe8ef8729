/* Replacing chunks of detail or history with what the outline keeps of them. */
#include "schema/writer/state.h"

#include <math.h>

struct extremes {
    size_t least;
    size_t greatest;
    size_t last;
    size_t count;
    bool has_broken; /* a value was NaN or infinite */
};

static double value_at(const struct event_list *samples, size_t index)
{
    return bits_to_double(samples->events[index].value);
}

static void extremes_add(struct extremes *own, const struct event_list *samples, size_t index)
{
    double value = value_at(samples, index);
    bool is_first = own->count == 0 || isnan(value_at(samples, own->least));
    if (is_first || value < value_at(samples, own->least))
        own->least = index;
    if (is_first || value > value_at(samples, own->greatest))
        own->greatest = index;
    own->last = index;
    own->count++;
}

bool *outline_choose_samples(struct writer *writer, const struct event_list *samples,
                             int64_t period, size_t few)
{
    CLEANUP(hash_map_free) struct hash_map periods = HASH_MAP_OF(struct extremes);
    bool *is_chosen = check_allocated(writer, calloc(samples->count + 1, sizeof *is_chosen));
    for (size_t index = 0; is_chosen && index < samples->count; index++) {
        const struct event *sample = &samples->events[index];
        struct extremes *own = check_allocated(
            writer, hash_map_put(&periods, MAP_KEY(sample->name_id, sample->ts / period)));
        if (!own) {
            free(is_chosen);
            return NULL;
        }
        /* The doctor wants the first NaN, and the last good value. */
        if (!own->has_broken && !isfinite(value_at(samples, index))) {
            own->has_broken = is_chosen[index] = true;
            is_chosen[own->count > 0 ? own->last : index] = true;
        }
        extremes_add(own, samples, index);
    }
    for (size_t index = 0; is_chosen && index < samples->count; index++) {
        const struct event *sample = &samples->events[index];
        const struct extremes *own =
            hash_map_get(&periods, MAP_KEY(sample->name_id, sample->ts / period));
        is_chosen[index] |= own->count <= few || index == own->least || index == own->greatest ||
                            index == own->last;
    }
    return is_chosen;
}

int64_t outline_downsample(struct writer *writer, struct event_list *samples)
{
    AUTO_FREE bool *is_chosen = outline_choose_samples(writer, samples, MINUTE, 0);
    if (!is_chosen)
        return 0;
    size_t count = samples->count;
    samples->count = 0;
    for (size_t index = 0; index < count; index++) {
        if (is_chosen[index])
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

int chunk_tracks_compare(const struct chunk_track *a, const struct chunk_track *b)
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
    int order = chunk_tracks_compare(&a->track, &b->track);
    return order != 0 ? order : COMPARE(a->id, b->id);
}

void stored_chunks_sort_by_track(struct stored_chunks *chunks)
{
    ARRAY_SORT(chunks->items, chunks->count, compare_by_track);
}

int64_t outline_replace_chunks(struct writer *writer, struct stored_chunks *chunks,
                               struct hash_map *removals)
{
    CLEANUP(outlining_free) struct outlining outlining = {0};
    stored_chunks_sort_by_track(chunks);
    for (size_t index = 0; index < chunks->count; index++) {
        const struct stored_chunk *chunk = &chunks->items[index];
        if (chunk->track.kind == EVENT_ALLOCATION)
            memory_cover(writer, chunk->track.process_id, chunk->last_ts);
        if (chunk->has_outline)
            keep_outline_of(writer, chunk, &outlining);
        chunks_remove(writer, chunk->id);
        outlining.events_removed = kind_traits(chunk->track.kind)->is_derived ? 0 : chunk->events;
        if (index + 1 == chunks->count ||
            chunk_tracks_compare(&chunk->track, &chunk[1].track) != 0 ||
            chunk_is_full(&outlining.kept))
            write_outline(writer, chunk->track, &outlining);
        removals_add(writer, removals, chunk->track.process_id, outlining.events_removed,
                     chunk->last_ts + 1);
    }
    return outlining.bytes_kept;
}
