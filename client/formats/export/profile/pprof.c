/*
 * pprof's profile.proto, gzipped as that format asks.
 *
 * The entries of repeated fields may be mixed in any order, so each string, function and location
 * is written when it is first needed.
 */
#include "client/formats/export/profile/sums.h"

#include "client/formats/files/protobuf.h"
#include "common/redact.h"

#include <math.h>

enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE = 2,
    PROFILE_MAPPING = 3,
    PROFILE_LOCATION = 4,
    PROFILE_FUNCTION = 5,
    PROFILE_STRING = 6,
    PROFILE_TIME = 9,
    PROFILE_DURATION = 10,
    PROFILE_PERIOD_TYPE = 11,
    PROFILE_PERIOD = 12,
    PROFILE_COMMENT = 13,
    PROFILE_DEFAULT_SAMPLE_TYPE = 14,

    TYPE_NAME = 1,
    TYPE_UNIT = 2,

    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUES = 2,
    SAMPLE_LABEL = 3,
    LABEL_KEY = 1,
    LABEL_STRING = 2,
    LABEL_NUMBER = 3,
    LABEL_UNIT = 4,

    ENTRY_ID = 1, /* of a mapping, a location or a function */
    MAPPING_HAS_FUNCTIONS = 7,
    MAPPING_HAS_FILES = 8,
    MAPPING_HAS_LINES = 9,
    LOCATION_MAPPING = 2,
    LOCATION_LINE = 4,
    LINE_FUNCTION = 1,
    LINE_NUMBER = 2,
    FUNCTION_NAME = 2,
    FUNCTION_FILE = 4,
};

enum {
    ONLY_MAPPING = 1,
    NO_FUNCTION = -1,
};

struct pprof {
    const struct export_job *job;
    struct reader *reader;
    struct buffer *file;
    struct string_table strings;
    struct hash_map functions;
    struct hash_map locations; /* by function and line */
    struct buffer sample;      /* apart from the file, which meanwhile gets what it refers to */
    struct buffer printable;
    int64_t period;
};

static void pprof_free(struct pprof *pprof)
{
    string_table_free(&pprof->strings);
    hash_map_free(&pprof->functions);
    hash_map_free(&pprof->locations);
    buffer_free(&pprof->sample);
    buffer_free(&pprof->printable);
}

/* ---- What samples refer to ---- */

/* pprof prints names to the terminal as they are. */
static int64_t string_id(struct pprof *pprof, struct text text)
{
    buffer_clear(&pprof->printable);
    utf8_append_printable(&pprof->printable, text);
    size_t known = pprof->strings.count;
    int index = string_table_intern(&pprof->strings, buffer_text(&pprof->printable));
    pprof->file->failed |= index < 0 || pprof->printable.failed;
    if (pprof->strings.count > known)
        protobuf_bytes(pprof->file, PROFILE_STRING, buffer_text(&pprof->printable));
    return index;
}

/* Ids count from 1. Tells whether the key had none yet. */
static bool take_id(struct pprof *pprof, struct hash_map *ids, struct map_key key, int64_t *id)
{
    int64_t *entry = hash_map_put(ids, key);
    pprof->file->failed |= !entry;
    bool is_new = entry && *entry == 0;
    if (is_new)
        *entry = (int64_t)ids->count;
    *id = entry ? *entry : 0;
    return is_new;
}

/* It has no system name, which pprof would demangle as C++, leaving nothing of "<module>". */
static int64_t function_id(struct pprof *pprof, const struct stack_frame *frame)
{
    int64_t id = 0;
    if (!take_id(pprof, &pprof->functions, MAP_KEY(frame->function_id, 0), &id))
        return id;
    int64_t name = string_id(pprof, frame->function);
    int64_t file = string_id(pprof, frame->file);
    size_t function = protobuf_open(pprof->file, PROFILE_FUNCTION);
    protobuf_integer(pprof->file, ENTRY_ID, id);
    protobuf_integer(pprof->file, FUNCTION_NAME, name);
    protobuf_integer(pprof->file, FUNCTION_FILE, file);
    protobuf_close(pprof->file, function);
    return id;
}

static int64_t location_id(struct pprof *pprof, const struct stack_frame *frame)
{
    int64_t id = 0;
    if (!take_id(pprof, &pprof->locations, MAP_KEY(frame->function_id, frame->line), &id))
        return id;
    int64_t function = function_id(pprof, frame);
    size_t location = protobuf_open(pprof->file, PROFILE_LOCATION);
    protobuf_integer(pprof->file, ENTRY_ID, id);
    protobuf_integer(pprof->file, LOCATION_MAPPING, ONLY_MAPPING);
    size_t line = protobuf_open(pprof->file, LOCATION_LINE);
    protobuf_integer(pprof->file, LINE_FUNCTION, function);
    protobuf_integer(pprof->file, LINE_NUMBER, frame->line);
    protobuf_close(pprof->file, line);
    protobuf_close(pprof->file, location);
    return id;
}

/* ---- Samples ---- */

static void add_locations(struct pprof *pprof, struct stack stack)
{
    struct stack_frame none = {text_of(NO_FRAMES_NAME), text_of(""), 0, NO_FUNCTION};
    if (stack.depth == 0)
        stack = (struct stack){&none, 1};
    size_t list = protobuf_open(&pprof->sample, SAMPLE_LOCATIONS);
    for (size_t index = stack.depth; index-- > 0;)
        varint_append(&pprof->sample, (uint64_t)location_id(pprof, &stack.frames[index]));
    protobuf_close(&pprof->sample, list);
}

static void add_label(struct pprof *pprof, const char *key, struct text value)
{
    if (value.size == 0)
        return;
    size_t label = protobuf_open(&pprof->sample, SAMPLE_LABEL);
    protobuf_integer(&pprof->sample, LABEL_KEY, string_id(pprof, text_of(key)));
    protobuf_integer(&pprof->sample, LABEL_STRING, string_id(pprof, value));
    protobuf_close(&pprof->sample, label);
}

/* -tagfocus=rank=1 finds only numbers, and pprof drops a 0 that has no unit. */
static void add_number_label(struct pprof *pprof, const char *key, int64_t number)
{
    int64_t key_id = string_id(pprof, text_of(key));
    size_t label = protobuf_open(&pprof->sample, SAMPLE_LABEL);
    protobuf_integer(&pprof->sample, LABEL_KEY, key_id);
    protobuf_integer(&pprof->sample, LABEL_NUMBER, number);
    protobuf_integer(&pprof->sample, LABEL_UNIT, key_id);
    protobuf_close(&pprof->sample, label);
}

static void add_origin(struct pprof *pprof, const struct profile_entry *entry)
{
    struct sql *sql = &pprof->reader->sql;
    SQL_ROWS row = SQL_QUERY(sql,
                             "SELECT process.pid AS pid, rank AS rank, host AS host, tid AS tid,"
                             " thread.name AS thread FROM main.processes AS process"
                             " LEFT JOIN main.threads AS thread ON thread_id = ?2"
                             " WHERE process.process_id = ?1",
                             sql_int(entry->process_id), sql_int(entry->thread_id));
    if (!sql_next(sql, row))
        return;
    for (int column = 0; column < sqlite3_column_count(row); column++) {
        const char *key = sqlite3_column_name(row, column);
        if (sqlite3_column_type(row, column) == SQLITE_INTEGER) {
            add_number_label(pprof, key, sqlite3_column_int64(row, column));
            continue;
        }
        AUTO_BUFFER value = {0};
        redact(&value, sql_column_text(row, column), FORM_TEXT);
        pprof->file->failed |= value.failed;
        add_label(pprof, key, buffer_text(&value));
    }
}

static void write_sample(struct pprof *pprof, struct profile *part,
                         const struct profile_entry *entry)
{
    struct buffer *sample = &pprof->sample;
    buffer_clear(sample);
    add_locations(pprof, profile_stack(part, pprof->reader, entry->stack));
    size_t values = protobuf_open(sample, SAMPLE_VALUES);
    varint_append(sample, (uint64_t)llround(entry->samples));
    varint_append(sample, (uint64_t)entry->time);
    protobuf_close(sample, values);
    add_label(pprof, "state", text_of(sample_state_name(entry->state)));
    add_label(pprof, "system_call", system_call_name(pprof->reader, entry->system_call_id));
    add_origin(pprof, entry);
    pprof->file->failed |= sample->failed;
    protobuf_bytes(pprof->file, PROFILE_SAMPLE, buffer_text(sample));
    output_drain(pprof->job->output);
}

static void write_part(void *context, struct profile *part)
{
    struct pprof *pprof = context;
    for (size_t index = 0; index < part->count; index++)
        write_sample(pprof, part, &part->entries[index]);
    pprof->period = MAX(pprof->period, part->period);
}

/* ---- The file ---- */

static void write_type(struct pprof *pprof, unsigned field, const char *name, const char *unit)
{
    int64_t name_id = string_id(pprof, text_of(name));
    int64_t unit_id = string_id(pprof, text_of(unit));
    size_t type = protobuf_open(pprof->file, field);
    protobuf_integer(pprof->file, TYPE_NAME, name_id);
    protobuf_integer(pprof->file, TYPE_UNIT, unit_id);
    protobuf_close(pprof->file, type);
}

/* It tells pprof that there is no program to look for symbols in. */
static void write_mapping(struct buffer *file)
{
    size_t mapping = protobuf_open(file, PROFILE_MAPPING);
    protobuf_integer(file, ENTRY_ID, ONLY_MAPPING);
    protobuf_integer(file, MAPPING_HAS_FUNCTIONS, true);
    protobuf_integer(file, MAPPING_HAS_FILES, true);
    protobuf_integer(file, MAPPING_HAS_LINES, true);
    protobuf_close(file, mapping);
}

static void write_heading(struct pprof *pprof)
{
    const struct selection *window = pprof->job->selection;
    string_id(pprof, text_of(""));
    write_type(pprof, PROFILE_SAMPLE_TYPE, "samples", "count");
    write_type(pprof, PROFILE_SAMPLE_TYPE, "wall", "nanoseconds");
    write_type(pprof, PROFILE_PERIOD_TYPE, "wall", "nanoseconds");
    protobuf_integer(pprof->file, PROFILE_DEFAULT_SAMPLE_TYPE, string_id(pprof, text_of("wall")));
    protobuf_integer(pprof->file, PROFILE_TIME, window->from);
    protobuf_integer(pprof->file, PROFILE_DURATION, window->to - window->from);
    write_mapping(pprof->file);
}

/* So that whoever gets only the file learns it too. */
static void write_what_is_missing(struct pprof *pprof)
{
    const struct export_job *job = pprof->job;
    CLEANUP(notices_free) struct notices missing = {0};
    gaps_report(job->result->gaps, job->result->gap_count, &missing);
    gaps_report_collectors(pprof->reader, job->selection, &missing);
    const struct buffer *lines = &missing.lines;
    pprof->file->failed |= lines->failed;
    for (size_t at = 0; !lines->failed && at < lines->size; at += strlen(lines->data + at) + 1)
        protobuf_integer(pprof->file, PROFILE_COMMENT,
                         string_id(pprof, text_of(lines->data + at + 1)));
}

static int write_profile(const struct export_job *job)
{
    int error = output_compress(job->output, job->notices);
    if (error < 0)
        return error;
    CLEANUP(pprof_free)
    struct pprof pprof = {job, &job->session->reader, &job->output->pending,
                          .functions = HASH_MAP_OF(int64_t), .locations = HASH_MAP_OF(int64_t)};
    write_heading(&pprof);
    profile_export_parts(job, write_part, &pprof);
    protobuf_integer(pprof.file, PROFILE_PERIOD, pprof.period);
    write_what_is_missing(&pprof);
    return 0;
}

const struct export_format pprof_format = {
    .name = "pprof",
    .file = {".pprof .pb ", "a pprof profile", "profctl export -o stacks.pprof"},
    .is_profile = true,
    .write = write_profile,
};
