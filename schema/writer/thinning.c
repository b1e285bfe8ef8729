/* Replacing chunks of detail with what the outline keeps of them. */
#include "schema/writer/upkeep.h"

struct thinning {
    struct event_list loaded;
    struct event_list kept;
    int64_t events_gone;
    int64_t bytes_kept;
};

static void thinning_free(struct thinning *thinning)
{
    event_list_free(&thinning->loaded);
    event_list_free(&thinning->kept);
}

static void keep_outline_of(struct writer *writer, const struct stored_chunk *chunk,
                            struct thinning *thinning)
{
    struct event_list *loaded = &thinning->loaded;
    enum event_kind kind = chunk->track.kind;
    if (!chunks_load(writer, kind, chunk->id, loaded))
        return;
    if (kind_traits(kind)->is_level) {
        counter_marks_change(&writer->sql, chunk->track.process_id, loaded, MARKS_REMOVE);
        counters_thin(writer, loaded);
    }
    for (const struct event *event = loaded->events; event < loaded->events + loaded->count;
         event++) {
        if (outline_keeps(kind, event->dur, event->flags))
            sql_check_memory(&writer->sql, event_list_copy(&thinning->kept, loaded, event));
    }
}

static void write_outline(struct writer *writer, struct chunk_track track,
                          struct thinning *thinning)
{
    struct event_list *kept = &thinning->kept;
    if (kept->count == 0 || !sql_check_memory(&writer->sql, event_list_sort(kept, track.kind)))
        return;
    if (kind_traits(track.kind)->is_level)
        counters_thin(writer, kept);
    track.is_outline = true;
    chunks_insert(writer, &track, kept, kept->count < SMALL_CHUNK_EVENTS && !chunk_is_full(kept));
    thinning->events_gone -= (int64_t)kept->count;
    thinning->bytes_kept += (int64_t)writer->output.data.size + CHUNK_ROW_BYTES;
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

int64_t thin_chunks(struct writer *writer, struct stored_chunks *chunks, struct hash_map *gone)
{
    CLEANUP(thinning_free) struct thinning thinning = {0};
    if (chunks->count > 1)
        qsort(chunks->items, chunks->count, sizeof *chunks->items, compare_by_track);
    for (size_t index = 0; index < chunks->count; index++) {
        const struct stored_chunk *chunk = &chunks->items[index];
        if (chunk->track.kind == EVENT_ALLOCATION)
            memory_cover(writer, chunk->track.process_id, chunk->last_ts);
        if (chunk->has_outline)
            keep_outline_of(writer, chunk, &thinning);
        chunks_remove(writer, chunk->id);
        thinning.events_gone = chunk->events;
        if (index + 1 == chunks->count || compare_tracks(&chunk->track, &chunk[1].track) != 0 ||
            chunk_is_full(&thinning.kept))
            write_outline(writer, chunk->track, &thinning);
        gone_add(writer, gone, chunk->track.process_id, thinning.events_gone, chunk->last_ts + 1);
    }
    return thinning.bytes_kept;
}
