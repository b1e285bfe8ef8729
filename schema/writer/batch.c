#include "schema/writer/state.h"

#include "common/utf8.h"

/* Past this, events that wait for a full chunk are written as they are. */
#define MAX_BUFFERED_BYTES (12 * MIB)

/* The arguments of spans that stay open can pile up; past this they are counted as lost. */
#define MAX_LIST_STRING_BYTES (8 * MIB)

static void release_strings(struct batch_work *work, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        if (work->strings[index].is_repaired)
            free((void *)work->strings[index].text.data);
    }
}

static bool prepare_string(struct batch_string *string, struct text text)
{
    *string = (struct batch_string){.text = text};
    if (text.size <= MAX_STRING_SIZE && utf8_is_valid(text))
        return true;
    struct buffer repaired = {0};
    struct cut_text cut = utf8_cut(text, MAX_STRING_SIZE);
    utf8_append_repaired(&repaired, cut.kept);
    if (cut.size > cut.kept.size)
        buffer_append_string(&repaired, UTF8_CUT_MARK);
    *string = (struct batch_string){.text = {repaired.data, repaired.size}, .is_repaired = true};
    return !repaired.failed;
}

static bool prepare(struct batch_work *work, const Profd__Batch *batch)
{
    work->args.count = 0;
    work->points.count = 0;
    work->refuses_blocks = false;
    if (!ARRAY_RESERVE(work->strings, work->string_capacity, batch->n_strings) ||
        !ARRAY_RESERVE(work->name_ids, work->name_capacity, batch->n_name_text))
        return false;
    memset(work->name_ids, 0, batch->n_name_text * sizeof *work->name_ids);
    for (size_t index = 0; index < batch->n_strings; index++) {
        if (!prepare_string(&work->strings[index], text_of_bytes(batch->strings[index]))) {
            release_strings(work, index + 1);
            return false;
        }
    }
    return true;
}

void batch_work_free(struct batch_work *work)
{
    free(work->strings);
    free(work->name_ids);
    free(work->args.next);
    free(work->spans);
    run_work_free(&work->runs);
    free(work->points.items);
}

/* ---- Names ---- */

/* Looked up only when an event that is kept needs it. */
int64_t batch_name_id(struct writer *writer, uint32_t name)
{
    struct batch_work *work = &writer->work;
    if (UNLIKELY(work->name_ids[name] == 0))
        work->name_ids[name] = writer_name_id(writer, work->stream->process,
                                              work->strings[work->batch->name_category[name]].text,
                                              work->strings[work->batch->name_text[name]].text);
    return work->name_ids[name];
}

/* ---- Arguments ---- */

static NOINLINE int intern_slowly(struct batch_work *work, struct string_table *table,
                                  struct batch_string *string)
{
    int index = table->bytes.size > MAX_LIST_STRING_BYTES
                    ? -E2BIG
                    : string_table_intern(table, string->text);
    if (index < 0)
        return index;
    if (table->stamp == 0)
        table->stamp = ++work->last_stamp;
    string->stamp = table->stamp;
    string->index = (uint32_t)index;
    return index;
}

/* A batch has each string once, so each is looked up once for each list. */
static inline int intern(struct batch_work *work, struct string_table *table, size_t which)
{
    struct batch_string *string = &work->strings[which];
    return LIKELY(string->stamp == table->stamp && string->stamp != 0)
               ? (int)string->index
               : intern_slowly(work, table, string);
}

static inline int add_arg(struct batch_work *work, struct event_list *list,
                          const Profd__Thread *message, size_t index)
{
    int key = intern(work, &list->strings, message->arg_key[index]);
    struct arg arg = {(uint32_t)key, message->arg_type.data[index], message->arg_value[index]};
    if (UNLIKELY(key < 0))
        return key;
    if (arg_is_text(arg.type)) {
        arg.value = intern(work, &list->strings, (size_t)arg.value);
        if (UNLIKELY(arg.value < 0))
            return (int)arg.value;
    }
    return event_list_set_arg(list, arg, MAX_EVENT_ARGS);
}

_Static_assert((int)ARG_INT == PROFD__ARG_TYPE__INT && (int)ARG_DOUBLE == PROFD__ARG_TYPE__DOUBLE &&
                   (int)ARG_STRING == PROFD__ARG_TYPE__STRING,
               "argument types pass from the wire to the file unchanged");

void batch_add_args(struct writer *writer, struct event_list *list, struct arg_chain chain)
{
    if (chain.first == 0)
        return;
    struct batch_work *work = &writer->work;
    size_t bytes_before = list->strings.bytes.size + list->arg_count * sizeof(struct arg);
    const uint32_t *next_arg = work->args.next + chain.base;
    for (uint32_t next = chain.first; next; next = next_arg[next - 1]) {
        int result = add_arg(work, list, chain.message, next - 1);
        if (UNLIKELY(result == -E2BIG))
            batch_note_own_loss(writer, LOSS_ARGUMENTS, list->events[list->count - 1].ts);
        else if (UNLIKELY(result < 0))
            sql_check_memory(&writer->sql, false);
    }
    writer->buffers.waiting_bytes +=
        list->strings.bytes.size + list->arg_count * sizeof(struct arg) - bytes_before;
}

struct text batch_args_as_json(struct writer *writer, struct arg_chain chain)
{
    struct event_list *list = &writer->buffers.spare;
    event_list_clear(list);
    buffer_clear(&writer->buffers.text);
    struct event *event = event_list_append(list);
    if (event) {
        event->ts = writer->work.stream->last_ts;
        batch_add_args(writer, list, chain);
        event_append_args_object(&writer->buffers.text, list, event);
    }
    sql_check_memory(&writer->sql, event && !writer->buffers.text.failed);
    return buffer_text(&writer->buffers.text);
}

/* ---- Losses ---- */

void batch_note_own_loss(struct writer *writer, enum loss_id reason, int64_t ts)
{
    struct counted_loss *loss = &writer->work.own_losses[reason];
    ts = MAX(ts, writer->time.start_ts);
    loss->start = loss->events ? MIN(loss->start, ts) : ts;
    loss->end = loss->events ? MAX(loss->end, ts) : ts;
    loss->events++;
}

static void record_own_losses(struct writer *writer, const struct process_state *process)
{
    for (enum loss_id reason = 0; reason < LOSS_REASON_COUNT; reason++) {
        struct counted_loss *loss = &writer->work.own_losses[reason];
        /* Without memory a begin is dropped and its end looks unmatched; both count already. */
        if (loss->events > 0 && writer->sql.error != -ENOMEM)
            writer_record_loss(writer, process, reason, loss->start, loss->end, loss->events);
        loss->events = 0;
    }
}

_Static_assert((int)LOSS_MISSED_SAMPLE == PROFD__LOSS_REASON__MISSED_SAMPLE &&
                   LOSS_OTHER == LOSS_MISSED_SAMPLE + 1,
               "the table of reasons starts with those of the wire, in their order");

static void record_reported_losses(struct writer *writer, struct process_state *process)
{
    const struct batch_work *work = &writer->work;
    for (size_t index = 0; index < work->batch->n_losses; index++) {
        const Profd__Loss *loss = work->batch->losses[index];
        enum loss_id reason = MIN((unsigned)loss->reason, LOSS_OTHER);
        int64_t end = (int64_t)loss->end + work->shift;
        writer_record_loss(writer, process, reason, (int64_t)loss->start + work->shift, end,
                           (int64_t)loss->events);
        writer->time.last_ts = CLAMP(end + 1, writer->time.last_ts, writer->time.stop_ts);
        if (loss_reasons[reason].traits & LOSS_UNPAIRS) {
            process->seen.is_whole = false;
            process->seen.last_gap_ts = MAX(process->seen.last_gap_ts, end);
        }
    }
}

/* ---- The batch as a whole ---- */

static void add_process_news(struct writer *writer, struct process_state *process)
{
    const struct batch_work *work = &writer->work;
    const Profd__Batch *batch = work->batch;
    process_row_add_modules(writer, process, batch->modules, batch->n_modules, work->shift);
    process_row_update(writer, process, batch);
    const Profd__Step *step = batch->open_step;
    if (step && (int64_t)step->start + work->shift > process->step.ts &&
        !(process->step.is_open && process->step.number == step->number))
        steps_begin(writer, process, step->number, (int64_t)step->start + work->shift,
                    text_of("{}"));
}

/* Its records can be from before the stop, however late the batch is. */
static void add_gpu_part(struct writer *writer, struct stream_state *stream,
                         const Profd__Batch *batch)
{
    if (!stream) {
        writer->counts.uncommitted.events += batch->gpu->kind.len;
        return;
    }
    writer->work.stream = stream;
    if (stream->process->gpu.is_known)
        writer->transaction.from_ts =
            MIN(writer->transaction.from_ts, stream->process->gpu.until_ts);
    stream->last_sequence = batch->sequence;
    stream->has_changed = stream->process->has_changed = true;
    gpu_add_report(writer, stream->process, batch->gpu);
}

static void add_batch(struct writer *writer, struct stream_state *stream, const Profd__Batch *batch)
{
    struct batch_work *work = &writer->work;
    if (stream && batch->sequence <= stream->last_sequence)
        return;
    if (stream && stream->last_sequence != 0 && batch->sequence != stream->last_sequence + 1)
        stacks_note_gap(writer, stream->process, stream->until);
    if (batch->gpu)
        add_gpu_part(writer, stream, batch);
    if (stream && stream->until >= writer->time.stop_ts)
        return;
    if (!stream || !sql_check_memory(&writer->sql, prepare(work, batch))) {
        for (size_t index = 0; index < batch->n_threads; index++)
            spans_count_untaken(writer, stream, batch->threads[index]);
        if (batch->stacks)
            writer->counts.uncommitted.events += batch->stacks->n_samples + batch->stacks->n_dumps;
        return;
    }
    work->batch = batch;
    work->stream = stream;
    work->from_ts = stream->until;
    writer->transaction.from_ts = MIN(writer->transaction.from_ts, stream->until);
    space_expect(writer, batch);
    stream->last_sequence = batch->sequence;
    int64_t since = (int64_t)batch->recording_since + work->shift;
    if (batch->recording_since && since > stream->until)
        stacks_close(writer, stream->process, stream->until);
    if (batch->recording_since && since > stream->until + USUAL_START_DELAY)
        writer_record_loss(writer, stream->process, LOSS_NOT_CONNECTED, stream->until, since, 0);
    stream->until = MAX(stream->until,
                        batch->recording_since ? MIN(since, writer->time.stop_ts - 1) : INT64_MIN);
    record_reported_losses(writer, stream->process);
    add_process_news(writer, stream->process);
    for (size_t index = 0; index < batch->n_threads; index++)
        spans_add_thread(writer, batch->threads[index]);
    if (batch->stacks)
        stacks_add(writer, stream->process, batch->stacks);
    stream->until = MAX(stream->until, (int64_t)batch->until + work->shift);
    stream_advance(writer, stream, stream->until);
    points_add_all(writer);
    record_own_losses(writer, stream->process);
    release_strings(work, batch->n_strings);
    work->batch = NULL;
    if (writer->buffers.waiting_bytes > MAX_BUFFERED_BYTES)
        processes_store(writer);
}

void writer_add_batch(struct writer *writer, const struct stream_source *source,
                      const Profd__Batch *batch)
{
    if (writer->time.is_finished)
        return;
    struct stream_state *stream = stream_state_for(writer, source);
    struct writer_totals before = writer->counts.uncommitted;
    add_batch(writer, stream, batch);
    counts_add(writer, source, before);
}
