/* Memory that rises step after step. A process's steps after warm-up are cut into parts, and the
 * least value of each part is compared, so that what comes and goes within a step does not count.
 */
#include "client/analysis/doctor/counter_pass.h"
#include "client/analysis/doctor/process_checks.h"

#include <inttypes.h>

enum {
    PARTS = 8,
    LEAST_SAMPLED_PARTS = 4,
    MOST_SPANS = 20000,
    MOST_COUNTERS = 10,
};

#define POOL_SUFFIX " live bytes"
#define LEAST_POOL_GROWTH (256.0 * KIB)
/* libprofd's own rings and queue fill up to about this. */
#define LEAST_RESIDENT_GROWTH (32.0 * MIB)

struct steps {
    int64_t count;
    int64_t starts[PARTS + 1]; /* the last is the end */
};

struct floors {
    double values[PARTS];
    bool is_sampled[PARTS];
};

struct growth {
    int64_t process_id;
    int64_t name_id;
    int64_t from_bytes;
    int64_t to_bytes;
    int64_t steps;
    int64_t processes;
};

struct survey {
    struct reader *reader;
    int64_t resident_id;
    struct hash_map steps;  /* by process */
    struct hash_map floors; /* by process and name */
};

/* ---- Whether it grows ---- */

static void find_parts(struct survey *survey)
{
    struct sql *sql = &survey->reader->sql;
    const struct selection *window = &survey->reader->selection;
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT process_id, part, min(ts), max(ts + dur), count(*) FROM (SELECT process_id, ts,"
        " dur, ntile(?) OVER (PARTITION BY process_id ORDER BY ts) - 1 AS part FROM step_times"
        " WHERE NOT warmup AND ts >= ? AND ts + dur <= ?) GROUP BY 1, 2 ORDER BY 1, 2",
        sql_int(PARTS), sql_int(window->from), sql_int(window->to));
    while (sql_next(sql, rows)) {
        struct steps *steps = hash_map_put(&survey->steps, MAP_KEY(integer_at(rows, 0), 0));
        if (!sql_check_memory(sql, steps))
            return;
        steps->starts[integer_at(rows, 1)] = integer_at(rows, 2);
        steps->starts[PARTS] = integer_at(rows, 3);
        steps->count += integer_at(rows, 4);
    }
}

static void take_sample(void *context, const struct counter_sample *sample)
{
    struct survey *survey = context;
    const struct steps *steps = hash_map_get(&survey->steps, MAP_KEY(sample->process_id, 0));
    if (!steps || steps->count < PARTS || sample->ts < steps->starts[0] ||
        sample->ts >= steps->starts[PARTS])
        return;
    size_t part = 0;
    while (sample->ts >= steps->starts[part + 1])
        part++;
    struct floors *floors =
        hash_map_put(&survey->floors, MAP_KEY(sample->process_id, sample->name_id));
    if (!sql_check_memory(&survey->reader->sql, floors))
        return;
    if (!floors->is_sampled[part] || sample->value < floors->values[part])
        floors->values[part] = CLAMP(sample->value, 0, 1e18);
    floors->is_sampled[part] = true;
}

static size_t list_sampled(const struct floors *floors, size_t parts[PARTS])
{
    size_t count = 0;
    for (size_t part = 0; part < PARTS; part++) {
        if (floors->is_sampled[part])
            parts[count++] = part;
    }
    return count;
}

/* A cache that fills levels off, and one large block is a single jump. So most parts must bring a
 * fair share of the rise, and one of the last two must. */
static bool rises_steadily(const struct floors *floors, bool is_resident, struct growth *growth)
{
    size_t parts[PARTS];
    size_t count = list_sampled(floors, parts);
    if (count < LEAST_SAMPLED_PARTS)
        return false;
    double first = floors->values[parts[0]];
    double rise = floors->values[parts[count - 1]] - first;
    size_t width = parts[count - 1] - parts[0];
    size_t slack_count = 0;
    size_t last_rising = 0;
    for (size_t index = 1; index < count; index++) {
        double gain = floors->values[parts[index]] - floors->values[parts[index - 1]];
        bool is_rising = gain >= rise / (double)(count - 1) / 4;
        slack_count += !is_rising;
        last_rising = is_rising ? parts[index] : last_rising;
    }
    growth->from_bytes = (int64_t)first;
    growth->to_bytes = (int64_t)(first + rise);
    growth->steps = growth->steps * (int64_t)width / PARTS;
    return rise >= (is_resident ? MAX(LEAST_RESIDENT_GROWTH, first / 50) : LEAST_POOL_GROWTH) &&
           slack_count <= count / 6 && last_rising >= PARTS - 2;
}

/* A block whose free was lost seems to stay. */
static bool may_have_lost_frees(struct sql *sql, int64_t process_id, const struct steps *steps)
{
    return SQL_INT(sql, 0,
                   "SELECT 1 FROM losses WHERE ifnull(process_id = ?1, host IS (SELECT host"
                   " FROM main.processes WHERE process_id = ?1)) AND ts < ?3 AND"
                   " ts + dur >= ?2 AND reason IN ('ring_full', 'no_ring', 'damaged', 'paused',"
                   " 'write_failed', 'no_space', 'over_budget', 'reader_blocking', 'gpu_dropped',"
                   " 'gpu_overflow')",
                   sql_int(process_id), sql_int(steps->starts[0]), sql_int(steps->starts[PARTS]));
}

static int64_t size_of(const struct growth *growth)
{
    return growth->to_bytes - growth->from_bytes;
}

/* For each counter, the process in which it grew most. */
static void find_growths(struct survey *survey, struct hash_map *growths)
{
    struct sql *sql = &survey->reader->sql;
    size_t position = 0;
    struct map_key key;
    for (const struct floors *floors; (floors = hash_map_next(&survey->floors, &position, &key));) {
        const struct steps *steps = hash_map_get(&survey->steps, MAP_KEY(key.first, 0));
        struct growth growth = {(int64_t)key.first, (int64_t)key.second, .steps = steps->count};
        bool is_resident = growth.name_id == survey->resident_id;
        if (!rises_steadily(floors, is_resident, &growth) ||
            (!is_resident && may_have_lost_frees(sql, growth.process_id, steps)))
            continue;
        struct growth *worst = hash_map_put(growths, MAP_KEY(growth.name_id, 0));
        if (!sql_check_memory(sql, worst))
            return;
        growth.processes = ++worst->processes;
        if (size_of(&growth) > size_of(worst))
            *worst = growth;
    }
}

/* ---- Whose blocks stay ---- */

struct held {
    int64_t blocks;
    int64_t bytes;
};

struct holders {
    struct hash_map spans;
    int64_t net_blocks;
    int64_t untracked_frees;
    bool is_partial;
};

/* A free names the span that allocated, so no table of blocks is needed. */
static void take_allocation(struct holders *holders, struct sql *sql, const struct event *event)
{
    bool is_alloc = event->flags == ALLOCATION_ALLOC;
    struct map_key key = MAP_KEY(is_alloc ? event->span_id : event->other_span_id, 0);
    holders->untracked_frees += event->flags == ALLOCATION_UNTRACKED_FREE;
    if (!is_alloc && event->flags != ALLOCATION_FREE)
        return;
    holders->net_blocks += is_alloc ? 1 : -1;
    struct held *held = hash_map_get(&holders->spans, key);
    if (!held && is_alloc && holders->spans.count < MOST_SPANS) {
        held = hash_map_put(&holders->spans, key);
        sql_check_memory(sql, held);
    }
    holders->is_partial |= is_alloc && !held;
    if (!held)
        return;
    held->blocks += is_alloc ? 1 : -1;
    held->bytes = saturating_add(held->bytes, is_alloc ? event->value : -event->value);
    if (held->blocks == 0)
        hash_map_remove(&holders->spans, key);
}

static void find_holders(struct holders *holders, struct reader *reader, int64_t process_id,
                         const char *pool, const struct steps *steps)
{
    int64_t from = steps->starts[0];
    int64_t to = steps->starts[PARTS];
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(reader, &reader->selection, EVENT_ALLOCATION,
              &(struct plan_filter){from, to, process_id}, &plan);
    CLEANUP(scan_end) struct scan scan = {reader, &plan};
    for (const struct event *event; (event = scan_next(&scan));) {
        if (event->ts >= from && event->ts < to &&
            text_equal(reader_name(reader, event->name_id)->text, text_of(pool)))
            take_allocation(holders, &reader->sql, event);
    }
}

static void add_holders(struct finding *finding, struct view *view, const struct holders *holders)
{
    struct sql *sql = &view->session.reader.sql;
    AUTO_BUFFER json = {0};
    size_t position = 0;
    struct map_key key;
    for (const struct held *held; (held = hash_map_next(&holders->spans, &position, &key));)
        buffer_printf(&json, "%s[%" PRId64 ",%" PRId64 ",%" PRId64 "]", json.size ? "," : "",
                      (int64_t)key.first, held->blocks, held->bytes);
    sql_check_memory(sql, !json.failed);
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT (SELECT name FROM spans WHERE id = span_id) AS span, sum(blocks) AS blocks,"
        " CAST(total(bytes) AS INTEGER) AS bytes FROM (SELECT json_extract(value, '$[0]') AS"
        " span_id, json_extract(value, '$[1]') AS blocks, json_extract(value, '$[2]') AS bytes"
        " FROM json_each('[' || ? || ']') ORDER BY 1 LIMIT -1) GROUP BY 1 ORDER BY 3 DESC LIMIT 5",
        sql_text(buffer_text(&json)));
    if (sql_next(sql, rows))
        append_quoted(&finding->summary, "; most of what stays was allocated in ",
                      string_at(rows, 0));
    sqlite3_reset(rows);
    finding_add_rows(finding, holders->is_partial ? "first_staying" : "staying", sql, rows);
}

/* ---- Saying so ---- */

static struct finding *add_finding(struct view *view, struct findings *findings,
                                   const struct growth *growth, const char *pool)
{
    struct finding *finding = findings_add(findings, "memory_growth");
    int64_t per_step = size_of(growth) / MAX(growth->steps, 1);
    buffer_append_string(&finding->summary, pool ? "the live bytes" : "the resident memory");
    append_quoted(&finding->summary, " of the pool ", pool ? pool : "");
    buffer_append_string(&finding->summary, " in ");
    finding_name_process(finding, view, growth->process_id, growth->processes);
    buffer_printf(&finding->summary, " rose from %s to %s, by about %s a step",
                  format_size(growth->from_bytes).text, format_size(growth->to_bytes).text,
                  format_size(per_step).text);
    buffer_append_string(&finding->advice,
                         pool
                             ? "find what keeps those blocks, such as a list of outputs, or a loss "
                               "that is summed without .item() or .detach()"
                             : "look for a list or cache that grows each step; profd_alloc, or "
                               "memory=True for PyTorch, tells which spans' blocks stay");
    finding_add_cell(finding, "pool", cell_string(pool));
    finding_add_cell(finding, "from_bytes", cell_number(CELL_SIZE, growth->from_bytes));
    finding_add_cell(finding, "to_bytes", cell_number(CELL_SIZE, growth->to_bytes));
    finding_add_cell(finding, "steps", cell_number(CELL_COUNT, growth->steps));
    finding_add_cell(finding, "step_bytes", cell_number(CELL_SIZE, per_step));
    return finding;
}

/* Live bytes also rise while blocks from before the recording give way to ones that it sees. */
static bool report(struct view *view, struct findings *findings, const struct survey *survey,
                   const struct growth *growth)
{
    const struct steps *steps = hash_map_get(&survey->steps, MAP_KEY(growth->process_id, 0));
    struct holders holders = {HASH_MAP_OF(struct held)};
    struct text name = reader_name(&view->session.reader, growth->name_id)->text;
    AUTO_FREE char *pool =
        growth->name_id == survey->resident_id ? NULL : strndup(name.data, name.size);
    if (pool && ends_with(pool, POOL_SUFFIX))
        pool[strlen(pool) - strlen(POOL_SUFFIX)] = '\0';
    if (pool)
        find_holders(&holders, &view->session.reader, growth->process_id, pool, steps);
    bool is_real = holders.untracked_frees == 0 || holders.untracked_frees < holders.net_blocks / 2;
    if (is_real) {
        struct finding *finding = add_finding(view, findings, growth, pool);
        finding->window = (struct time_range){
            MAX(steps->starts[0], steps->starts[PARTS] - 60 * SECOND), steps->starts[PARTS]};
        if (pool)
            add_holders(finding, view, &holders);
    }
    hash_map_free(&holders.spans);
    return is_real;
}

/* Resident memory is no second cause if a pool of the same process accounts for half of it. */
static void report_all(struct view *view, struct findings *findings, const struct survey *survey,
                       const struct hash_map *growths)
{
    const struct growth *resident = hash_map_get(growths, MAP_KEY(survey->resident_id, 0));
    bool is_explained = false;
    size_t position = 0;
    size_t count = 0;
    for (const struct growth *growth;
         count++ < MOST_COUNTERS && (growth = hash_map_next(growths, &position, NULL));) {
        if (growth == resident || !report(view, findings, survey, growth) || !resident)
            continue;
        is_explained |= size_of(growth) >= size_of(resident) / 2 &&
                        (growth->process_id == resident->process_id || growth->processes > 1);
    }
    if (resident && !is_explained)
        report(view, findings, survey, resident);
}

/* Only changes are stored, so few samples in a long run mean that memory was level. */
static bool has_judged_resident_memory(const struct survey *survey)
{
    size_t position = 0;
    struct map_key key;
    for (const struct steps *steps; (steps = hash_map_next(&survey->steps, &position, &key));) {
        const struct floors *floors =
            hash_map_get(&survey->floors, MAP_KEY(key.first, survey->resident_id));
        size_t parts[PARTS];
        bool is_long = steps->starts[PARTS] - steps->starts[0] >= LEAST_SAMPLED_PARTS * SECOND;
        if (steps->count >= PARTS &&
            (is_long || (floors && list_sampled(floors, parts) >= LEAST_SAMPLED_PARTS)))
            return true;
    }
    return false;
}

void check_memory_growth(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    struct survey survey = {&view->session.reader,
                            SQL_INT(sql, 0,
                                    "SELECT name_id FROM main.names WHERE name = 'memory bytes'"
                                    " AND category = 'profd.process'"),
                            HASH_MAP_OF(struct steps), HASH_MAP_OF(struct floors)};
    CLEANUP(hash_map_free) struct hash_map growths = HASH_MAP_OF(struct growth);
    find_parts(&survey);
    SQL_ROWS names = SQL_QUERY(sql,
                               "SELECT name_id FROM main.names WHERE name_id = ? OR (category ="
                               " 'memory' AND name GLOB '*" POOL_SUFFIX "')",
                               sql_int(survey.resident_id));
    if (survey.steps.count > 0)
        counters_visit(&view->session.reader, names, take_sample, &survey);
    find_growths(&survey, &growths);
    report_all(view, findings, &survey, &growths);
    findings->lacks_memory_samples =
        survey.resident_id != 0 && survey.steps.count > 0 && !has_judged_resident_memory(&survey);
    hash_map_free(&survey.steps);
    hash_map_free(&survey.floors);
}
