#include "client/analysis/stats/summed_minutes.h"

#include "schema/rows/histogram.h"

enum {
    FEW_SPANS = 2000000,
    MOST_MINUTES_OF_CHUNK = 1000, /* a longer one is quicker to read than to look up */
};

/* Of a thread: the spans that the window cuts lie outside these times. */
struct uncut_time {
    int64_t from;
    int64_t to;
};

/* ---- Stored sums ---- */

sqlite3_stmt *stored_sums_query(struct reader *reader, int64_t from, int64_t to)
{
    return SQL_QUERY(
        &reader->sql,
        "SELECT bucket_ts, name_id, process_id, count, total, self, min, max, histogram"
        " FROM main.name_stats JOIN main.names USING (name_id) WHERE bucket_ts BETWEEN ?1 AND ?2"
        " UNION ALL SELECT *, NULL FROM main.waiting_name_stats WHERE bucket_ts BETWEEN ?1 AND ?2",
        sql_int(from), sql_int(to));
}

bool stored_sums_have_histogram(sqlite3_stmt *row)
{
    int64_t missing = sqlite3_column_int64(row, SUMS_COUNT);
    struct histogram_walk walk = histogram_walk_of(sql_column_blob(row, SUMS_HISTOGRAM));
    while (histogram_walk_next(&walk)) {
        if (missing < 0 || walk.count > (uint64_t)missing)
            return false;
        missing -= (int64_t)walk.count;
    }
    return missing == 0;
}

/* ---- Minutes whose sums will not do ---- */

static struct map_key key_of(const struct summed_minutes *summed, int64_t process_id, int64_t ts)
{
    return MAP_KEY(process_id, summed->is_one_row ? 0 : stats_bucket_of(ts));
}

bool summed_minutes_hold(const struct summed_minutes *summed, int64_t process_id, int64_t ts)
{
    return (summed->is_one_row || minutes_hold(summed->range, ts)) &&
           !hash_map_get(&summed->exceptions, key_of(summed, process_id, ts));
}

static void except(struct summed_minutes *summed, struct reader *reader, int64_t process_id,
                   int64_t ts)
{
    sql_check_memory(&reader->sql,
                     hash_map_put(&summed->exceptions, key_of(summed, process_id, ts)));
}

sqlite3_stmt *summed_minutes_query(const struct summed_minutes *summed, struct reader *reader)
{
    return summed->is_one_row ? stored_sums_query(reader, INT64_MAX, INT64_MAX)
                              : stored_sums_query(reader, summed->range.from, summed->range.to - 1);
}

static void except_without_histograms(struct summed_minutes *summed, struct reader *reader)
{
    SQL_ROWS rows = summed_minutes_query(summed, reader);
    while (sql_next(&reader->sql, rows)) {
        if (!stored_sums_have_histogram(rows))
            except(summed, reader, sqlite3_column_int64(rows, SUMS_PROCESS_ID),
                   sqlite3_column_int64(rows, SUMS_BUCKET));
    }
}

/* An index has no sums of a session that the window cuts, nor the chunks outside the window. */
static void except_unmatched(struct summed_minutes *summed, struct reader *reader)
{
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql,
        "SELECT process_id FROM (SELECT process_id, events FROM main.chunks WHERE kind = ?"
        " UNION ALL SELECT process_id, -count FROM main.name_stats WHERE bucket_ts = ?)"
        " GROUP BY 1 HAVING total(events) != 0",
        sql_int(EVENT_SPAN), sql_int(INT64_MAX));
    while (sql_next(&reader->sql, rows))
        except(summed, reader, sqlite3_column_int64(rows, 0), 0);
}

/* The first and the last minute may reach out of the window, and have spans there. */
static void except_outer_parts(struct summed_minutes *summed, struct reader *reader)
{
    struct selection window = reader->selection;
    CLEANUP(plan_free) struct plan plan = {0};
    reader->selection.from = summed->range.from;
    reader->selection.to = summed->range.to;
    plan_make(reader, &reader->selection, EVENT_SPAN,
              &(struct plan_filter){INT64_MIN, window.from - 1}, &plan);
    for (size_t index = 0; index < plan.count; index++) {
        if (plan.chunks[index].id > 0 && window.from > summed->range.from)
            except(summed, reader, plan.chunks[index].process_id, window.from);
    }
    plan_make(reader, &reader->selection, EVENT_SPAN, &(struct plan_filter){window.to, INT64_MAX},
              &plan);
    for (size_t index = 0; index < plan.count; index++) {
        const struct chunk_ref *ref = &plan.chunks[index];
        if (ref->id > 0 && ref->first_ts >= window.to)
            except(summed, reader, ref->process_id, ref->first_ts);
    }
    reader->selection = window;
}

static void look_at_end(struct summed_minutes *summed, struct reader *reader,
                        const struct loaded_chunk *chunk, struct uncut_time *uncut)
{
    int64_t to = reader->selection.to;
    for (size_t index = 0; index < chunk->list.count; index++) {
        const struct event *span = &chunk->list.events[index];
        if (span->ts < to && span->ts + span->dur <= to)
            continue;
        uncut->to = MIN(uncut->to, span->ts);
        if (chunk->ref.id > 0)
            except(summed, reader, chunk->ref.process_id, span->ts);
    }
}

/* Of the thread whose chunks go from `first` up to `end`. */
static struct uncut_time except_cut_spans(struct summed_minutes *summed, struct reader *reader,
                                          const struct plan *plan, size_t first, size_t end)
{
    struct uncut_time uncut = {INT64_MIN, INT64_MAX};
    for (size_t index = first; index < end; index++) {
        const struct chunk_ref *ref = &plan->chunks[index];
        if (ref->first_ts < reader->selection.from) {
            uncut.from = MAX(uncut.from, ref->last_ts);
            if (ref->id > 0)
                except(summed, reader, ref->process_id, reader->selection.from);
        }
        CLEANUP(loaded_chunk_release)
        struct loaded_chunk *chunk =
            ref->last_ts >= reader->selection.to ? plan_load(reader, plan, index, false) : NULL;
        if (chunk)
            look_at_end(summed, reader, chunk, &uncut);
    }
    return uncut;
}

/* ---- Chunks that need not be read ---- */

static bool is_all_summed(const struct summed_minutes *summed, const struct chunk_ref *ref)
{
    int64_t first = stats_bucket_of(ref->first_ts);
    int64_t minutes = (ref->last_ts - first) / STATS_BUCKET + 1;
    bool is_summed = ref->id > 0 && minutes <= MOST_MINUTES_OF_CHUNK;
    for (int64_t minute = 0; is_summed && minute < minutes; minute++)
        is_summed = summed_minutes_hold(summed, ref->process_id, first + minute * STATS_BUCKET);
    return is_summed;
}

static size_t end_of_thread(const struct plan *plan, size_t first)
{
    size_t end = first;
    while (end < plan->count && plan->chunks[end].thread_id == plan->chunks[first].thread_id)
        end++;
    return end;
}

static void thin_plan(struct summed_minutes *summed, struct reader *reader, struct plan *plan)
{
    CLEANUP(hash_map_free) struct hash_map threads = HASH_MAP_OF(struct uncut_time);
    for (size_t first = 0, end; first < plan->count; first = end) {
        end = end_of_thread(plan, first);
        struct uncut_time *uncut =
            hash_map_put(&threads, MAP_KEY(plan->chunks[first].thread_id, 0));
        if (!uncut) {
            sql_check_memory(&reader->sql, false);
            return;
        }
        *uncut = except_cut_spans(summed, reader, plan, first, end);
    }
    size_t kept = 0;
    for (size_t index = 0; index < plan->count; index++) {
        const struct chunk_ref *ref = &plan->chunks[index];
        const struct uncut_time *uncut = hash_map_get(&threads, MAP_KEY(ref->thread_id, 0));
        if (ref->first_ts <= uncut->from || ref->last_ts >= uncut->to ||
            !is_all_summed(summed, ref))
            plan->chunks[kept++] = *ref;
    }
    plan->count = kept;
}

static bool is_worth_it(struct reader *reader, const struct plan *plan)
{
    int64_t spans = 0;
    for (size_t index = 0; index < plan->count; index++)
        spans += plan->chunks[index].events;
    return spans > FEW_SPANS && reader->selection.least_dur == 0 && reader->selection.from >= 0;
}

void summed_minutes_find(struct summed_minutes *summed, struct reader *reader, struct plan *plan)
{
    if (!is_worth_it(reader, plan))
        return;
    const struct selection *window = &reader->selection;
    *summed = (struct summed_minutes){
        .range = {stats_bucket_of(window->from),
                  saturating_add(stats_bucket_of(window->to - 1), STATS_BUCKET)},
        .is_one_row = reader->members != NULL,
        .exceptions = HASH_MAP_OF(bool),
    };
    except_without_histograms(summed, reader);
    if (summed->is_one_row)
        except_unmatched(summed, reader);
    except_outer_parts(summed, reader);
    thin_plan(summed, reader, plan);
}

void summed_minutes_free(struct summed_minutes *summed)
{
    hash_map_free(&summed->exceptions);
}
