/* The rows that say what a process is, from what its Hello and its batches claim. */
#include "schema/writer/state.h"

#include "common/json.h"
#include "common/redact.h"
#include "common/utf8.h"
#include "schema/writer/ends.h"

#include <inttypes.h>

/* An older client sends its secrets. */
static void redact_in_place(struct buffer *text, enum text_form form)
{
    struct buffer redacted = {.failed = text->failed};
    redact(&redacted, buffer_text(text), form);
    buffer_free(text);
    *text = redacted;
}

static struct sql_value optional_number(const Profd__Number *number)
{
    return number ? sql_int(number->value) : sql_null();
}

/* Quoted so that it can be pasted into a shell. */
static void append_command(struct buffer *command, const Profd__Process *process)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+=/.,:@%";
    for (size_t index = 0; index < process->n_arguments; index++) {
        const char *rest = process->arguments[index];
        const char *quote = rest[0] && rest[strspn(rest, plain)] == '\0' ? "" : "'";
        buffer_printf(command, "%s%s", index > 0 ? " " : "", quote);
        while (*rest) {
            size_t size = strcspn(rest, "'");
            utf8_append_repaired(command, (struct text){rest, size});
            rest += size;
            if (*rest) {
                buffer_append_string(command, "'\\''");
                rest++;
            }
        }
        buffer_append_string(command, quote);
    }
}

static void append_argv(struct buffer *json, const Profd__Process *process)
{
    buffer_append_byte(json, '[');
    for (size_t index = 0; index < process->n_arguments; index++) {
        buffer_append_string(json, index > 0 ? "," : "");
        json_append_string(json, text_of(process->arguments[index]));
    }
    buffer_append_byte(json, ']');
}

static void append_environment(struct buffer *json, const Profd__Process *process)
{
    buffer_append_byte(json, '{');
    for (size_t index = 0; index < process->n_environment; index++) {
        const char *variable = process->environment[index];
        size_t size = strcspn(variable, "=");
        buffer_append_string(json, index > 0 ? "," : "");
        json_append_string(json, (struct text){variable, size});
        buffer_append_byte(json, ':');
        json_append_string(json, text_of(variable + size + (variable[size] == '=')));
    }
    buffer_append_byte(json, '}');
}

/* A message has all of a stream's properties, so that what is stored stays bounded. The
 * driver's version is the daemon's to give. */
static void set_properties(struct sql *sql, int64_t id, Profd__Property *const *properties,
                           size_t count)
{
    if (count == 0)
        return;
    AUTO_BUFFER json = {0};
    for (size_t index = 0; index < MIN(count, MAX_PROPERTIES); index++) {
        const Profd__Property *property = properties[index];
        buffer_append_byte(&json, index > 0 ? ',' : '{');
        json_append_string(&json, utf8_cut_string(property->key, MAX_PROPERTY_SIZE).kept);
        buffer_append_byte(&json, ':');
        json_append_string(&json, utf8_cut_string(property->value, MAX_PROPERTY_SIZE).kept);
    }
    buffer_append_byte(&json, '}');
    sql_check_memory(sql, !json.failed);
    SQL_RUN(sql,
            "UPDATE processes SET properties = json_patch(?, json_object('gpu_driver',"
            " json_extract(properties, '$.gpu_driver'))) WHERE process_id = ?",
            sql_text(buffer_text(&json)), sql_int(id));
}

int64_t process_row_find_or_add(struct writer *writer, const struct stream_source *source,
                                int64_t start_ts)
{
    const Profd__Process *process = source->hello->process;
    AUTO_BUFFER command = {0};
    AUTO_BUFFER argv = {0};
    AUTO_BUFFER environment = {0};
    AUTO_BUFFER identity = {0};
    append_command(&command, process);
    append_argv(&argv, process);
    append_environment(&environment, process);
    /* Two copies of the library in one program agree on this. An exec changes it. */
    buffer_printf(&identity, "%s %" PRId64 " %" PRId64 " %" PRIu64 " %08x%08x",
                  writer->time.boot_id, source->uid, source->pid, process->start_tick,
                  text_hash(buffer_text(&argv)), text_hash(text_of(process->executable)));
    redact_in_place(&command, FORM_COMMAND);
    redact_in_place(&argv, FORM_JSON_ARGUMENTS);
    redact_in_place(&environment, FORM_JSON);
    /* The daemon sees every process outside its own pid namespace as pid 0. */
    if (source->pid == 0)
        buffer_printf(&identity, " %" PRIu64 " %" PRIu32, process->pid_namespace, process->own_pid);
    struct sql *sql = &writer->sql;
    sql_check_memory(sql,
                     !command.failed && !argv.failed && !environment.failed && !identity.failed);

    int64_t id = SQL_INT(sql, 0,
                         "UPDATE processes SET end_ts = NULL, end_reason = NULL, used_ts = NULL"
                         " WHERE identity = ? RETURNING process_id",
                         sql_text(buffer_text(&identity)));
    if (id == 0)
        id = SQL_INT(
            sql, 0,
            "INSERT INTO processes (pid, ppid, own_pid, uid, user, name, executable, command, argv,"
            " host, job, rank, local_rank, world_size, attempt, environment, start_ts, last_ts,"
            " identity) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?, ?, ?, ?, ?, ?, ?, "
            "?)"
            " RETURNING process_id",
            sql_int(source->pid), sql_int(source->parent_pid), sql_int(process->own_pid),
            sql_int(source->uid), sql_string(source->user), sql_repaired(text_of(process->name)),
            sql_repaired(text_of(process->executable)), sql_text(buffer_text(&command)),
            sql_text(buffer_text(&argv)), sql_repaired(text_of(process->host)),
            sql_repaired(text_of(process->job)), optional_number(process->rank),
            optional_number(process->local_rank), optional_number(process->world_size),
            optional_number(process->attempt), sql_text(buffer_text(&environment)),
            sql_int(start_ts), sql_int(MAX(start_ts, writer->time.start_ts)),
            sql_text(buffer_text(&identity)));
    set_properties(sql, id, process->properties, process->n_properties);
    return id;
}

void process_row_update(struct writer *writer, const struct process_state *process,
                        const Profd__Batch *batch)
{
    struct sql *sql = &writer->sql;
    if (batch->process_name[0])
        SQL_RUN(sql, "UPDATE processes SET name = ? WHERE process_id = ?",
                sql_repaired(text_of(batch->process_name)), sql_int(process->id));
    set_properties(sql, process->id, batch->properties, batch->n_properties);
    if (batch->rank && SQL_INT(sql, 0,
                               "UPDATE processes SET rank = ?1, world_size = ?2 WHERE process_id ="
                               " ?3 AND (rank IS NOT ?1 OR world_size IS NOT ?2) RETURNING 1",
                               optional_number(batch->rank), optional_number(batch->world_size),
                               sql_int(process->id)))
        SQL_RUN(sql, "UPDATE steps SET rank = ? WHERE process_id = ?", optional_number(batch->rank),
                sql_int(process->id));
}

void process_row_note_end(struct sql *sql, int64_t id, int wait_status)
{
    bool is_killed = WIFSIGNALED(wait_status);
    SQL_RUN(sql,
            "UPDATE processes SET properties = json_set(properties, ?, CAST(? AS TEXT))"
            " WHERE process_id = ? AND json_valid(properties)",
            sql_string(is_killed ? "$.exit_signal" : "$.exit_status"),
            sql_int(is_killed ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status)), sql_int(id));
}

void writer_note_command_end(struct writer *writer, int wait_status)
{
    if (writer->time.is_finished)
        return;
    writer_begin(writer);
    if (WIFSIGNALED(wait_status))
        SQL_SET_META(&writer->sql, "exit_signal", sql_int(WTERMSIG(wait_status)));
    else
        SQL_SET_META(&writer->sql, "exit_status", sql_int(WEXITSTATUS(wait_status)));
}

void writer_note_late_end(struct writer *writer, int64_t pid, int wait_status)
{
    if (writer->time.is_finished)
        return;
    writer_begin(writer);
    int64_t id =
        SQL_INT(&writer->sql, 0,
                "UPDATE processes SET end_reason = iif(?2 = 0 OR ?3 AND end_reason != 'abrupt', "
                "'exit', 'abrupt')"
                " WHERE process_id = (SELECT max(process_id) FROM processes WHERE pid = ?1)"
                " AND end_reason IN ('exit', 'abrupt', 'unknown') AND"
                " json_extract(properties, '$.exit_signal', '$.exit_status') = '[null,null]'"
                " RETURNING process_id",
                sql_int(pid), sql_int(wait_status), sql_int(WIFEXITED(wait_status)));
    if (id != 0)
        process_row_note_end(&writer->sql, id, wait_status);
}

void process_row_add_modules(struct writer *writer, const struct process_state *process,
                             Profd__Module *const *modules, size_t count, int64_t shift)
{
    for (size_t index = 0; index < count; index++) {
        const Profd__Module *module = modules[index];
        SQL_RUN(&writer->sql, "INSERT OR IGNORE INTO modules VALUES (?, ?, ?, ?, ?, ?, ?)",
                sql_int(process->id), sql_int((int64_t)module->address),
                sql_repaired(text_of(module->path)), sql_repaired(text_of(module->build_id)),
                sql_int((int64_t)module->size),
                sql_int((int64_t)MIN(module->seen, MAX_MONOTONIC_TIME) + shift),
                sql_int(process->pid));
    }
}
