#include "schema/writer/state.h"

enum {
    BATCH_NAMES = 1 << 16 /* that a packed span can have */
};

/* A thread's chunk, while it grows. */
struct waiting_runs {
    struct packed_chunk chunk;
    struct chunk_bounds bounds;
    uint64_t *name_ids; /* some more than once */
    size_t name_count;
    size_t name_capacity;
};

#define ALLOCATE_ONCE(items, count)                                                                \
    ((items) || ((items) = calloc(count, sizeof(__typeof__(*(items))))))

bool run_work_reserve(struct run_work *work, const Profd__PackedSpans *packed)
{
    return ARRAY_RESERVE(work->runs, work->run_capacity, packed->n_run_spans) &&
           ALLOCATE_ONCE(work->stats, BATCH_NAMES) && ALLOCATE_ONCE(work->has_name, BATCH_NAMES) &&
           ALLOCATE_ONCE(work->edges, PACKED_MOST_SPANS) &&
           ALLOCATE_ONCE(work->lengths, PACKED_MOST_SPANS) &&
           ALLOCATE_ONCE(work->names, PACKED_MOST_SPANS + 1) &&
           ALLOCATE_ONCE(work->strings, PACKED_MOST_STRINGS);
}

void run_work_free(struct run_work *work)
{
    free(work->runs);
    free(work->stats);
    free(work->has_name);
    free(work->edges);
    free(work->lengths);
    free(work->names);
    free(work->strings);
}

/* ---- A thread's chunk ---- */

static void start_chunk(struct waiting_runs *waiting)
{
    packed_chunk_clear(&waiting->chunk);
    waiting->bounds = CHUNK_NO_BOUNDS;
    waiting->name_count = 0;
}

static void write_chunk(struct writer *writer, struct process_state *process,
                        struct thread_state *thread)
{
    struct waiting_runs *waiting = thread->runs;
    struct chunk_output *output = &writer->buffers.output;
    size_t count = waiting->chunk.span_count;
    writer->buffers.waiting_bytes -=
        MIN(packed_chunk_size(&waiting->chunk), writer->buffers.waiting_bytes);
    if (count > 0 && !writer->sql.error) {
        chunk_encode_name_ids(waiting->name_ids, waiting->name_count, &output->name_ids);
        sql_check_memory(&writer->sql,
                         packed_chunk_encode(&output->codec, &waiting->chunk, &output->data) == 0 &&
                             !output->name_ids.failed);
        chunk_insert_encoded(output, &(struct chunk_track){process->id, thread->id, EVENT_SPAN},
                             waiting->bounds, count, count < SMALL_CHUNK_EVENTS);
        if (!writer->sql.error)
            references_note_spans(writer, process, thread->id, buffer_text(&output->name_ids),
                                  waiting->bounds.last_ts);
    }
    start_chunk(waiting);
}

void runs_free(struct thread_state *thread)
{
    if (!thread->runs)
        return;
    packed_chunk_free(&thread->runs->chunk);
    free(thread->runs->name_ids);
    free(thread->runs);
    thread->runs = NULL;
}

void runs_store(struct writer *writer, struct process_state *process, struct thread_state *thread)
{
    if (thread->runs)
        write_chunk(writer, process, thread);
    runs_free(thread);
}

/* ---- A message ---- */

static struct time_range extent_of_runs(const struct batch_work *work, const Profd__Thread *message)
{
    struct time_range extent = {INT64_MAX, INT64_MIN};
    int64_t ts = work->shift;
    for (size_t entry = 0; entry < message->n_span_start; entry++) {
        ts += (int64_t)message->span_start[entry];
        if (message->span_name[entry] == PACKED_RUN)
            extent = (struct time_range){MIN(extent.from, ts),
                                         ts + (int64_t)message->span_duration[entry]};
    }
    return extent;
}

/* All of them must be recorded, follow those that wait, and count towards one minute's sums. */
static bool is_plain_time(const struct writer *writer, const struct thread_state *thread,
                          struct time_range extent)
{
    return extent.from >= writer->time.plain_from && extent.to < writer->time.stop_ts &&
           (!thread->runs || extent.from >= thread->runs->bounds.last_ts) &&
           stats_bucket_of(extent.from) == stats_bucket_of(extent.to);
}

static size_t list_names(struct run_work *work, const Profd__PackedSpans *packed)
{
    uint16_t *restrict names = work->names;
    bool *restrict has_name = work->has_name;
    const uint8_t *column = packed->names.data;
    size_t count = 0;
    for (size_t span = 0, end = packed->forms.len; span < end; span++) {
        uint32_t name = packed_name(column, span);
        names[count] = (uint16_t)name;
        count += !has_name[name];
        has_name[name] = true;
    }
    for (size_t index = 0; index < count; index++)
        has_name[names[index]] = false;
    return count;
}

/* Finds each name's id and sums. False if memory ran out. */
static bool look_up_names(struct writer *writer, struct waiting_runs *waiting,
                          const Profd__PackedSpans *packed, int64_t bucket)
{
    struct run_work *work = &writer->work.runs;
    struct hash_map *sums = &writer->work.stream->process->stats.sums;
    size_t count = list_names(work, packed);
    /* The sums must not move once the first is found. */
    if (!hash_map_reserve(sums, sums->count + count) ||
        !ARRAY_RESERVE(waiting->name_ids, waiting->name_capacity, waiting->name_count + count))
        return false;
    for (size_t index = 0; index < count; index++) {
        uint32_t name = work->names[index];
        int64_t id = batch_name_id(writer, name);
        waiting->name_ids[waiting->name_count++] = (uint64_t)id;
        work->stats[name] = span_stats_of(sums, id, bucket);
    }
    return true;
}

static void measure_runs(struct run_work *work, const struct packed_message *message)
{
    const Profd__PackedSpans *packed = message->spans;
    struct packed_times times = packed_times_of(packed->time_classes, packed->time_bits);
    for (uint32_t run = 0, first = 0; run < packed->n_run_spans;
         first += packed->run_spans[run++]) {
        packed_times_read(&times, work->edges, packed->run_spans[run]);
        work->runs[run] = (struct taken_run){
            first, packed_run_measure(message->forms, packed->forms.data + first, work->edges,
                                      packed->run_spans[run], work->lengths + first)};
    }
}

static bool add_to_sums(const struct run_work *work, const Profd__PackedSpans *packed,
                        struct chunk_bounds *bounds)
{
    struct name_stats *const *stats = work->stats;
    const struct span_lengths *lengths = work->lengths;
    const uint8_t *names = packed->names.data;
    uint32_t longest = 0;
    for (size_t span = 0, count = packed->forms.len; span < count; span++) {
        struct span_lengths own = lengths[span];
        if (!name_stats_add(stats[packed_name(names, span)], own.dur, own.dur - own.child_dur))
            return false;
        longest = MAX(longest, own.dur);
    }
    bounds->longest = MAX(bounds->longest, longest);
    return true;
}

static int take(struct writer *writer, struct thread_state *thread,
                const struct packed_message *message, struct time_range extent)
{
    struct process_state *process = writer->work.stream->process;
    if (!thread->runs) {
        if (!(thread->runs = calloc(1, sizeof *thread->runs)))
            return -ENOMEM;
        start_chunk(thread->runs);
        writer->buffers.waiting_bytes += sizeof *thread->runs;
    }
    struct waiting_runs *waiting = thread->runs;
    if (!packed_chunk_has_room(&waiting->chunk, message))
        write_chunk(writer, process, thread);
    size_t size_before = packed_chunk_size(&waiting->chunk);
    int result = packed_chunk_add_strings(&waiting->chunk, message);
    if (result < 0)
        return result;
    if (!look_up_names(writer, waiting, message->spans, stats_bucket_of(extent.from)) ||
        !packed_chunk_add_spans(&waiting->chunk, message, writer->work.name_ids) ||
        !add_to_sums(&writer->work.runs, message->spans, &waiting->bounds))
        return -ENOMEM;
    waiting->bounds.first_ts = MIN(waiting->bounds.first_ts, extent.from);
    waiting->bounds.last_ts = extent.to;
    thread->flushed_ts = MAX(thread->flushed_ts, extent.to);
    process->stats.has_new = true;
    writer->buffers.waiting_bytes += packed_chunk_size(&waiting->chunk) - size_before;
    return 0;
}

bool runs_take(struct writer *writer, struct thread_state *thread, const Profd__Thread *message)
{
    const Profd__PackedSpans *packed = message->packed;
    struct run_work *work = &writer->work.runs;
    struct time_range extent = extent_of_runs(&writer->work, message);
    if (packed->forms.len < PACKED_LEAST_SPANS || !is_plain_time(writer, thread, extent))
        return false;
    struct span_forms forms;
    uint16_t string_numbers[PACKED_MOST_STRINGS];
    struct packed_message whole = {packed, &forms, work->strings, 0, string_numbers};
    for (size_t index = 0; index < packed->n_strings; index++) {
        work->strings[index] = writer->work.strings[packed->strings[index]].text;
        whole.string_bytes += work->strings[index].size;
    }
    if (!packed_message_is_plain(&whole))
        return false;
    span_forms_read(&forms, text_of_bytes(packed->form_table), packed->n_strings);
    measure_runs(work, &whole);
    int result = take(writer, thread, &whole, extent);
    if (result == -EEXIST)
        return false;
    sql_check_memory(&writer->sql, result == 0);
    writer->counts.uncommitted.events += packed->forms.len;
    return true;
}

void runs_place(struct writer *writer, struct thread_state *thread, const Profd__Thread *message,
                size_t run, struct packed_run place)
{
    size_t count = message->packed->run_spans[run];
    place.first_id = writer->work.runs.runs[run].first_id = writer->live.next_span_id;
    writer->live.next_span_id += (int64_t)count;
    if (!thread->runs)
        return;
    struct chunk_bounds *bounds = &thread->runs->bounds;
    bounds->first_id = MIN(bounds->first_id, place.first_id);
    bounds->last_id = writer->live.next_span_id - 1;
    packed_chunk_add_run(&thread->runs->chunk, place, count);
}

int64_t runs_span_id(const struct run_work *work, const Profd__Thread *message, size_t span)
{
    const struct taken_run *run = work->runs;
    for (size_t count = message->packed->n_run_spans; count > 1; count -= count / 2)
        run += run[count / 2].first_span <= span ? count / 2 : 0;
    return run->first_id + (int64_t)(span - run->first_span);
}
