/* GPU work, the calls that launched it, and the arrows between them, as PyTorch writes them. */
#include "client/profctl/export/chrome_writer.h"

#include <inttypes.h>
#include <stdio.h>

struct early_launch {
    int64_t process_id;
    int64_t thread_id;
    int64_t ts;
    int64_t dur;
    int64_t name_id;
    int64_t correlation;
};

static int64_t launch_ts_of(const struct event *work)
{
    return work->ts - work->gpu.launch_latency;
}

static bool has_launch(const struct event *work)
{
    return (work->flags & GPU_HAS_LAUNCH) && work->gpu.launch_thread_id != 0;
}

static bool is_launched_early(const struct chrome *chrome, const struct event *work)
{
    int64_t ts = launch_ts_of(work);
    return has_launch(work) && ts > 0 && ts < chrome->from &&
           ts + work->gpu.launch_dur <= chrome->from;
}

/* ---- Calls ---- */

static int compare_launches(const void *first, const void *second)
{
    const struct early_launch *a = first;
    const struct early_launch *b = second;
    if (a->thread_id != b->thread_id)
        return COMPARE(a->thread_id, b->thread_id);
    return a->ts != b->ts ? COMPARE(a->ts, b->ts) : COMPARE(b->dur, a->dur);
}

int64_t chrome_find_early_launches(struct chrome *chrome)
{
    struct reader *reader = chrome->reader;
    CLEANUP(scan_end) struct scan scan = {.reader = reader, .plan = &chrome->plans[EVENT_GPU_WORK]};
    CLEANUP(hash_map_free) struct hash_map found = HASH_MAP_OF(uint64_t[SPAN_PAGE_WORDS]);
    size_t capacity = 0;
    int64_t earliest = chrome->from;
    for (const struct event *work; (work = scan_next(&scan));) {
        int64_t process_id = scan.chunk->ref.process_id;
        if (!is_launched_early(chrome, work) || !reader_selects(reader, EVENT_GPU_WORK, work) ||
            !reader_name(reader, work->gpu.launch_name_id)->is_selected ||
            chrome_has_id(&found, process_id, work->gpu.correlation))
            continue;
        chrome_note_id(chrome, &found, process_id, work->gpu.correlation);
        if (!sql_check_memory(&reader->sql, ARRAY_RESERVE(chrome->early_launches, capacity,
                                                          chrome->early_launch_count + 1)))
            break;
        chrome->early_launches[chrome->early_launch_count++] = (struct early_launch){
            process_id,           work->gpu.launch_thread_id, launch_ts_of(work),
            work->gpu.launch_dur, work->gpu.launch_name_id,   work->gpu.correlation};
        earliest = MIN(earliest, launch_ts_of(work));
    }
    if (chrome->early_launch_count > 1)
        qsort(chrome->early_launches, chrome->early_launch_count, sizeof *chrome->early_launches,
              compare_launches);
    return earliest;
}

/* An arrow names its thread by the first lane's tid, and cannot start in a slice of no length. */
static void note_call(struct chrome *chrome, const struct lanes *lanes, const struct lane *lane,
                      int64_t correlation, int64_t dur)
{
    if (lane == lanes->items && lanes->thread_id != 0 && dur > 0)
        chrome_note_id(chrome, &chrome->written_calls, lanes->process_id, correlation);
    chrome->written[EVENT_GPU_CALL]++;
}

void chrome_write_early_launches(struct chrome *chrome)
{
    CLEANUP(lanes_free) struct lanes lanes = {0};
    int64_t from = chrome->from;
    /* These are the only slices that are not clipped to the window. */
    chrome->from = chrome->base;
    for (size_t index = 0; index < chrome->early_launch_count; index++) {
        const struct early_launch *launch = &chrome->early_launches[index];
        if (launch->thread_id != lanes.thread_id)
            lanes_reset(&lanes, launch->process_id, launch->thread_id, NULL);
        const struct lane *lane =
            chrome_begin_slice(chrome, &lanes, reader_name(chrome->reader, launch->name_id)->json,
                               launch->ts, launch->dur);
        if (!lane)
            break;
        buffer_printf(chrome->json, ",\"args\":{\"correlation\":%" PRId64 ",\"outside\":true}}",
                      launch->correlation);
        note_call(chrome, &lanes, lane, launch->correlation, launch->dur);
        if (!chrome_finish_event(chrome))
            break;
    }
    chrome->from = from;
}

static void end_slice(struct chrome *chrome, const struct loaded_chunk *chunk,
                      const struct event *event)
{
    event_append_args(chrome->json, &chunk->list, event, ARGS_FOR_TRACE);
    chrome_append_markers(chrome, event->ts, event->dur, 0);
    buffer_append_string(chrome->json, "}}");
}

bool chrome_write_call(struct chrome *chrome, struct lanes *lanes, const struct loaded_chunk *chunk,
                       const struct event *call)
{
    const struct lane *lane = chrome_begin_slice(
        chrome, lanes, reader_name(chrome->reader, call->name_id)->json, call->ts, call->dur);
    if (!lane)
        return false;
    buffer_append_string(chrome->json, ",\"args\":{");
    if (call->thread_id != 0) {
        buffer_append_string(chrome->json, "\"correlation\":");
        json_append_integer(chrome->json, call->gpu.correlation);
    }
    end_slice(chrome, chunk, call);
    note_call(chrome, lanes, lane, call->gpu.correlation, call->dur);
    return chrome_finish_event(chrome);
}

/* ---- Work ---- */

static void write_arrow_end(struct chrome *chrome, const char *phase, int64_t pid, int64_t tid,
                            int64_t ts)
{
    struct buffer *json = chrome->json;
    buffer_append_string(json, ",\n{\"cat\":\"ac2g\",\"name\":\"ac2g\",\"ph\":");
    buffer_append_string(json, phase);
    buffer_append_string(json, ",\"pid\":");
    json_append_integer(json, pid);
    buffer_append_string(json, ",\"tid\":");
    json_append_integer(json, tid);
    chrome_append_time(chrome, ",\"ts\":", ts - chrome->base);
    buffer_append_string(json, ",\"id\":");
    json_append_integer(json, chrome->written[EVENT_FLOW]);
    buffer_append_byte(json, '}');
}

/* Work that seems to start before its launch gets the arrow a little way in. */
static void write_arrow(struct chrome *chrome, int64_t process_id, const struct lane *lane,
                        const struct event *work)
{
    int64_t start = launch_ts_of(work);
    start = is_launched_early(chrome, work) ? start : MAX(start, chrome->from);
    int64_t end = MAX(MAX(work->ts, chrome->from), start);
    if (end >= MIN(work->ts + work->dur, chrome->to) ||
        !chrome_has_id(&chrome->written_calls, process_id, work->gpu.correlation)) {
        chrome->result->flows_left_out++;
        return;
    }
    int64_t pid = tracks_pid(&chrome->tracks, process_id);
    int64_t tid = tracks_tid(&chrome->tracks, process_id, work->gpu.launch_thread_id);
    chrome->written[EVENT_FLOW]++;
    write_arrow_end(chrome, "\"s\"", pid, tid, start);
    write_arrow_end(chrome, "\"f\",\"bp\":\"e\"", lane->pid, lane->tid, end);
}

#define BANDWIDTH "memory bandwidth (GB/s)"

/* An imported copy brings its own. */
static void append_bandwidth(struct chrome *chrome, const struct loaded_chunk *chunk,
                             const struct event *work)
{
    const struct arg *bytes = NULL;
    for (size_t index = 0; index < work->arg_count; index++) {
        const struct arg *arg = &chunk->list.args[work->first_arg + index];
        struct text key = string_table_get(&chunk->list.strings, arg->key);
        if (text_equal(key, text_of(BANDWIDTH)))
            return;
        if (arg->type == ARG_INT && text_equal(key, text_of("bytes")))
            bytes = arg;
    }
    if (!bytes || work->dur == 0)
        return;
    buffer_append_string(chrome->json, ",\"" BANDWIDTH "\":");
    json_append_safe_double(chrome->json, (double)bytes->value / (double)work->dur);
}

static bool write_work(struct chrome *chrome, struct lanes *lanes, const struct loaded_chunk *chunk,
                       const struct event *work)
{
    struct buffer *json = chrome->json;
    const struct lane *lane = chrome_begin_slice(
        chrome, lanes, reader_name(chrome->reader, work->name_id)->json, work->ts, work->dur);
    if (!lane)
        return false;
    buffer_append_string(json, ",\"args\":{\"device\":");
    json_append_integer(json, work->gpu.device);
    buffer_append_string(json, ",\"stream\":");
    json_append_integer(json, GPU_LANE_STREAM(chunk->ref.thread_id));
    buffer_append_string(json, ",\"correlation\":");
    json_append_integer(json, work->gpu.correlation);
    if (!(work->flags & GPU_IS_KERNEL))
        append_bandwidth(chrome, chunk, work);
    end_slice(chrome, chunk, work);
    if (has_launch(work))
        write_arrow(chrome, chunk->ref.process_id, lane, work);
    chrome->written[EVENT_GPU_WORK]++;
    return chrome_finish_event(chrome);
}

/* Processes that share a GPU each have streams of their own, under the same numbers. */
static void enter_lane(struct chrome *chrome, struct lanes *lanes, const struct chunk_ref *ref,
                       char *name, size_t size)
{
    int64_t stream = GPU_LANE_STREAM(ref->thread_id);
    bool is_sync = GPU_LANE_IS_SYNC(ref->thread_id);
    int64_t pid = reader_pid(chrome->reader, ref->process_id);
    if (stream == -1)
        snprintf(name, size, "waits (pid %" PRId64 ")", pid);
    else
        snprintf(name, size, "stream %" PRId64 "%s (pid %" PRId64 ")", stream,
                 is_sync ? " waits" : "", pid);
    lanes_reset(lanes, -GPU_LANE_GPU(ref->thread_id), is_sync ? 0 : stream, name);
}

void chrome_write_gpu_work(struct chrome *chrome)
{
    struct reader *reader = chrome->reader;
    CLEANUP(span_walk_end)
    struct span_walk walk = {.reader = reader, .plan = &chrome->plans[EVENT_GPU_WORK]};
    CLEANUP(lanes_free) struct lanes lanes = {0};
    struct chunk_ref current = {0};
    char name[96];
    for (const struct event *work; (work = span_walk_next(&walk));) {
        const struct chunk_ref *ref = &walk.chunk->ref;
        if (!reader_passes_filters(reader, EVENT_GPU_WORK, work))
            continue;
        if (ref->thread_id != current.thread_id || ref->process_id != current.process_id) {
            current = *ref;
            enter_lane(chrome, &lanes, ref, name, sizeof name);
        }
        if (!write_work(chrome, &lanes, walk.chunk, work))
            return;
    }
}

int64_t chrome_owner_of_host_counter(struct chrome *chrome, const struct name *name)
{
    if (!text_equal(name->category, text_of("profd.gpu")) || !starts_with(name->text.data, "GPU "))
        return 0;
    return -SQL_INT(&chrome->reader->sql, 0,
                    "SELECT gpu_id FROM main.gpus WHERE is_sampled AND number = ?",
                    sql_int(strtoll(name->text.data + strlen("GPU "), NULL, 10)));
}
