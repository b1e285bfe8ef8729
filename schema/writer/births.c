/* Births of threads. The creator tells where it was, and then the thread that it has started. */
#include "schema/writer/state.h"

/* A creation that failed is never answered, and is forgotten after this many others. */
#define MAX_CREATIONS (16 * KIB)

struct creation {
    int64_t ts;
    int64_t thread_id;
    int64_t span_id;
};

void births_init(struct point_state *points)
{
    points->creations = RECENT_MAP_OF(struct creation, MAX_CREATIONS);
}

void births_note_creation(struct writer *writer, const struct point *point)
{
    struct stream_state *stream = writer->work.stream;
    if (timeline_next_recorded(&writer->time, point->ts) != point->ts)
        return;
    struct creation *creation = check_allocated(
        writer, recent_map_put(&stream->process->points.creations, MAP_KEY(stream->id, point->id)));
    if (creation)
        *creation = (struct creation){point->ts, point->thread_id, point->span_id};
}

void births_add(struct writer *writer, const struct point *start)
{
    struct stream_state *stream = writer->work.stream;
    struct map_key key = MAP_KEY(stream->id, start->args.message->serial);
    const struct creation *known = recent_map_get(&stream->process->points.creations, key);
    struct creation creation = known ? *known : (struct creation){.ts = start->ts};
    recent_map_remove(&stream->process->points.creations, key);
    struct event *birth = start->is_kept ? points_append(writer, EVENT_BIRTH, start) : NULL;
    if (!birth)
        return;
    birth->ts = creation.ts;
    birth->thread_id = creation.thread_id;
    birth->span_id = creation.span_id;
    birth->other_thread_id = start->thread_id;
    birth->name_id = batch_name_id(writer, start->name);
}
