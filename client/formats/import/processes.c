/* A trace's processes, threads and GPUs. Their names may come anywhere, so their rows come last. */
#include "client/formats/import/state.h"

#include "common/redact.h"
#include "common/utf8.h"

#include <ctype.h>
#include <stdio.h>

enum {
    MAX_THREADS = 200000,
    MAX_LABEL_SIZE = 256,
};

#define MAX_LABEL_BYTES (16 * MIB)

/* The first is the empty one, which stands for none. */
static uint32_t label_of(struct import *import, struct text text)
{
    struct string_table *labels = &import->table.labels;
    int index = labels->count == 0 ? string_table_intern(labels, text_of("")) : 0;
    AUTO_BUFFER label = {0};
    redact(&label, text, FORM_TEXT);
    if (index == 0 && labels->bytes.size < MAX_LABEL_BYTES)
        index = string_table_intern(labels, utf8_cut(buffer_text(&label), MAX_LABEL_SIZE).kept);
    return import_has_memory(import, index >= 0 && !label.failed) ? (uint32_t)index : 0;
}

static struct imported_process *process_of(struct import *import, struct text pid)
{
    struct process_table *table = &import->table;
    size_t count = table->process_keys.count;
    AUTO_FREE struct imported_process *made = calloc(1, sizeof *made);
    int index = made && ARRAY_RESERVE(table->processes, table->process_capacity, count + 1)
                    ? string_table_intern(&table->process_keys, pid)
                    : -1;
    if (index < 0 || table->process_keys.count == count)
        return index < 0 ? NULL : table->processes[index];
    *made = (struct imported_process){.id = ++import->last_process_id,
                                      .spelling = label_of(import, pid),
                                      .stats = span_stats_new()};
    table->processes[index] = made;
    made = NULL;
    return table->processes[index];
}

static NOINLINE int64_t add_thread(struct import *import, const struct trace_event *event)
{
    struct process_table *table = &import->table;
    struct string_table *keys = &table->thread_keys;
    struct imported_process *process = process_of(import, event->pid);
    struct imported_thread *thread = calloc(1, sizeof *thread);
    int index =
        process && thread && ARRAY_RESERVE(table->threads, table->thread_capacity, keys->count + 1)
            ? string_table_intern(keys, buffer_text(&import->scratch))
            : -1;
    if (!import_has_memory(import, index >= 0)) {
        free(thread);
        return -1;
    }
    *thread = (struct imported_thread){.id = ++import->last_thread_id,
                                       .process = process,
                                       .spelling = label_of(import, event->tid)};
    table->threads[index] = thread;
    return index;
}

int64_t process_table_thread_of(struct import *import, const struct trace_event *event)
{
    struct string_table *keys = &import->table.thread_keys;
    struct buffer *key = &import->scratch;
    key->size = 0;
    buffer_append(key, event->pid.data, event->pid.size);
    buffer_append_byte(key, '\xff');
    buffer_append(key, event->tid.data, event->tid.size);
    if (LIKELY(import->table.latest_thread < keys->count) &&
        text_equal(string_table_get(keys, import->table.latest_thread), buffer_text(key)))
        return import->table.latest_thread;
    int64_t index = string_table_find(keys, buffer_text(key));
    if (index < 0 && keys->count < MAX_THREADS && keys->bytes.size < MAX_LABEL_BYTES)
        index = add_thread(import, event);
    import->table.latest_thread = (uint32_t)index;
    return index;
}

static const struct trace_arg *name_argument(const struct trace_event *event)
{
    for (size_t index = 0; index < event->arg_count; index++) {
        if (text_equal(event->args[index].key, text_of("name")))
            return &event->args[index];
    }
    return event->arg_count > 0 ? event->args : NULL;
}

void process_table_take_metadata(struct import *import, const struct trace_event *event)
{
    const struct trace_arg *arg = name_argument(event);
    if (!arg || (arg->type != ARG_STRING && arg->type != ARG_INT))
        return;
    int64_t index = process_table_thread_of(import, event);
    if (index < 0)
        return;
    struct imported_thread *thread = import->table.threads[index];
    char digits[24];
    snprintf(digits, sizeof digits, "%lld", (long long)arg->value);
    struct text text = arg->type == ARG_INT ? text_of(digits) : arg->text;
    if (text_equal(event->name, text_of("thread_name")))
        thread->name = label_of(import, text);
    else if (text_equal(event->name, text_of("process_name")))
        thread->process->name = label_of(import, text);
    else if (text_equal(event->name, text_of("process_labels")) &&
             !text_equal(text, text_of("CPU")))
        thread->process->label = label_of(import, text);
}

void mark_process_used(struct imported_process *process, int64_t ts, int64_t end)
{
    process->start_ts = process->is_used ? MIN(process->start_ts, ts) : ts;
    process->end_ts = MAX(process->end_ts, end);
    process->is_used = true;
}

void mark_thread_used(struct imported_thread *thread, int64_t ts, int64_t end)
{
    thread->start_ts = thread->is_used ? MIN(thread->start_ts, ts) : ts;
    thread->is_used = true;
    mark_process_used(thread->process, ts, end);
}

/* ---- Rows ---- */

static struct sql_value json_or_null(const struct buffer *json)
{
    return json->size > 0 ? sql_text(buffer_text(json)) : sql_null();
}

int64_t process_table_gpu_id(struct import *import, int64_t device)
{
    int64_t *id = hash_map_put(&import->table.gpu_ids, MAP_KEY(device, 0));
    if (id && *id == 0)
        *id = SQL_INT(
            import->sql, 0,
            "INSERT INTO gpus (number, name, memory, multiprocessors, capability) SELECT ?1,"
            " json_extract(gpu, '$.name'), json_extract(gpu, '$.totalGlobalMem'),"
            " json_extract(gpu, '$.numSms'), json_extract(gpu, '$.computeMajor') || '.' ||"
            " json_extract(gpu, '$.computeMinor') FROM (SELECT max(value) AS gpu FROM"
            " json_each(iif(json_valid(?2), ?2, NULL))"
            " WHERE iif(type = 'object', json_extract(value, '$.id'), NULL) = ?1)"
            " RETURNING gpu_id",
            sql_int(device), json_or_null(&import->table.devices));
    return import_has_memory(import, id) ? *id : 0;
}

/* An id past 2^63 becomes negative, as everywhere in SQL. NULL for one that is no number. */
static struct sql_value number_of(struct text spelling)
{
    char digits[24] = "";
    memcpy(digits, spelling.data, spelling.size < sizeof digits ? spelling.size : 0);
    char *end = digits;
    errno = 0;
    int64_t number =
        digits[0] == '-' ? strtoll(digits, &end, 10) : (int64_t)strtoull(digits, &end, 10);
    bool is_number = isdigit((unsigned char)digits[digits[0] == '-']) &&
                     (size_t)(end - digits) == spelling.size && errno == 0;
    return is_number ? sql_int(number) : sql_null();
}

/* Without a name, an id that is text serves as one. */
static struct text name_of(const struct process_table *table, uint32_t name, uint32_t spelling,
                           const char *otherwise)
{
    struct text id = string_table_get(&table->labels, spelling);
    if (name != 0)
        return string_table_get(&table->labels, name);
    return id.size > 0 && number_of(id).type == SQLITE_NULL ? id : text_of(otherwise);
}

static struct sql_value id_of(const struct process_table *table, uint32_t spelling)
{
    return number_of(string_table_get(&table->labels, spelling));
}

static void store_process(struct import *import, const struct imported_process *process)
{
    const struct process_table *table = &import->table;
    SQL_RUN(
        import->sql,
        "INSERT INTO processes (process_id, pid, name, start_ts, last_ts, end_ts, end_reason, host,"
        " rank, world_size) SELECT ?1, ?2, ?3 || coalesce(' (' || nullif(?4, '') || ')', ''), ?5,"
        " ?6, ?6, 'unknown', iif(json_valid(?7), json_extract(?7, '$'), NULL),"
        " iif(json_type(info, '$.rank') = 'integer', json_extract(info, '$.rank'), NULL),"
        " iif(json_type(info, '$.world_size') = 'integer', json_extract(info, '$.world_size'),"
        " NULL) FROM (SELECT iif(json_valid(?8), ?8, NULL) AS info)",
        sql_int(process->id), id_of(table, process->spelling),
        sql_text(name_of(table, process->name, process->spelling, "process")),
        sql_text(string_table_get(&table->labels, process->label)), sql_int(process->start_ts),
        sql_int(process->end_ts), json_or_null(&table->host_name),
        json_or_null(&table->distributed_info));
    SQL_RUN(import->sql,
            "UPDATE steps SET (pid, rank) = (SELECT pid, rank FROM processes WHERE process_id = ?1)"
            " WHERE process_id = ?1",
            sql_int(process->id));
    import->totals.processes++;
}

static void store_thread(struct import *import, const struct imported_thread *thread)
{
    const struct process_table *table = &import->table;
    SQL_RUN(import->sql,
            "INSERT INTO threads (thread_id, process_id, pid, tid, name, start_ts, end_ts)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            sql_int(thread->id), sql_int(thread->process->id),
            id_of(table, thread->process->spelling), id_of(table, thread->spelling),
            sql_text(name_of(table, thread->name, thread->spelling, "thread")),
            sql_int(thread->start_ts), sql_int(thread->process->end_ts));
}

void process_table_store(struct import *import)
{
    struct process_table *table = &import->table;
    for (size_t index = 0; !import->sql->error && index < table->process_keys.count; index++) {
        if (table->processes[index]->is_used)
            store_process(import, table->processes[index]);
    }
    for (size_t index = 0; !import->sql->error && index < table->thread_keys.count; index++) {
        if (table->threads[index]->is_used)
            store_thread(import, table->threads[index]);
    }
    process_table_free(table);
}

void process_table_free(struct process_table *table)
{
    for (size_t index = 0; index < table->process_keys.count; index++) {
        span_stats_free(&table->processes[index]->stats);
        free(table->processes[index]);
    }
    for (size_t index = 0; index < table->thread_keys.count; index++) {
        free(table->threads[index]->stack);
        free(table->threads[index]->waiting_flows);
        free(table->threads[index]);
    }
    free(table->processes);
    free(table->threads);
    string_table_free(&table->labels);
    string_table_free(&table->process_keys);
    string_table_free(&table->thread_keys);
    hash_map_free(&table->gpu_ids);
    buffer_free(&table->distributed_info);
    buffer_free(&table->devices);
    buffer_free(&table->host_name);
    *table = (struct process_table){.gpu_ids = HASH_MAP_OF(int64_t)};
}
