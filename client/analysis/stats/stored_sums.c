#include "client/analysis/stats/stored_sums.h"

#include "schema/rows/histogram.h"

enum {
    FEW_SPANS = 2000000,
    MOST_MINUTES_OF_CHUNK = 1000, /* a longer one is quicker to read than to look up */
};

/* ---- Stored sums ---- */

sqlite3_stmt *stored_sums_between(struct reader *reader, int64_t from, int64_t to)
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

static struct map_key key_of(const struct stored_sums *sums, int64_t process_id, int64_t ts)
{
    return MAP_KEY(process_id, sums->is_one_row ? 0 : stats_bucket_of(ts));
}

bool stored_sums_cover(const struct stored_sums *sums, int64_t process_id, int64_t ts)
{
    return (sums->is_one_row || minutes_hold(sums->range, ts)) &&
           !hash_map_get(&sums->exceptions, key_of(sums, process_id, ts));
}

static void except(struct stored_sums *sums, int64_t process_id, int64_t ts)
{
    sql_check_memory(&sums->reader->sql,
                     hash_map_put(&sums->exceptions, key_of(sums, process_id, ts)));
}

sqlite3_stmt *stored_sums_query(const struct stored_sums *sums)
{
    return sums->is_one_row
               ? stored_sums_between(sums->reader, INT64_MAX, INT64_MAX)
               : stored_sums_between(sums->reader, sums->range.from, sums->range.to - 1);
}

static void except_without_histograms(struct stored_sums *sums)
{
    SQL_ROWS rows = stored_sums_query(sums);
    while (sql_next(&sums->reader->sql, rows)) {
        if (!stored_sums_have_histogram(rows))
            except(sums, sqlite3_column_int64(rows, SUMS_PROCESS_ID),
                   sqlite3_column_int64(rows, SUMS_BUCKET));
    }
}

/* An index has no sums of a session that the window cuts, nor the chunks outside the window. */
static void except_unmatched(struct stored_sums *sums)
{
    SQL_FOR_EACH (
        rows, &sums->reader->sql,
        "SELECT process_id FROM (SELECT process_id, events FROM main.chunks WHERE kind = ?"
        " UNION ALL SELECT process_id, -count FROM main.name_stats WHERE bucket_ts = ?)"
        " GROUP BY 1 HAVING total(events) != 0",
        sql_int(EVENT_SPAN), sql_int(INT64_MAX))
        except(sums, sqlite3_column_int64(rows, 0), 0);
}

/* The first and the last minute may stick out of the window, and have spans there. */
static void except_outer_parts(struct stored_sums *sums)
{
    const struct selection *window = sums->selection;
    struct selection minutes = selection_at(window, sums->range.from, sums->range.to);
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(sums->reader, &minutes, EVENT_SPAN,
              &(struct plan_filter){INT64_MIN, window->from - 1}, &plan);
    for (size_t index = 0; index < plan.count; index++) {
        if (plan.chunks[index].id > 0 && window->from > sums->range.from)
            except(sums, plan.chunks[index].process_id, window->from);
    }
    plan_make(sums->reader, &minutes, EVENT_SPAN, &(struct plan_filter){window->to, INT64_MAX},
              &plan);
    for (size_t index = 0; index < plan.count; index++) {
        const struct chunk_ref *ref = &plan.chunks[index];
        if (ref->id > 0 && ref->first_ts >= window->to)
            except(sums, ref->process_id, ref->first_ts);
    }
}

static void except_cut_by_end(struct stored_sums *sums, const struct loaded_chunk *chunk,
                              struct time_range *uncut)
{
    int64_t to = sums->selection->to;
    for (size_t index = 0; index < chunk->list.count; index++) {
        const struct event *span = &chunk->list.events[index];
        if (span->ts < to && span->ts + span->dur <= to)
            continue;
        uncut->to = MIN(uncut->to, span->ts);
        if (chunk->ref.id > 0)
            except(sums, chunk->ref.process_id, span->ts);
    }
}

/* Of the thread whose chunks go from `first` up to `end`. The spans that the window cuts lie
 * outside the time that it gives. */
static struct time_range except_cut_spans(struct stored_sums *sums, const struct plan *plan,
                                          size_t first, size_t end)
{
    struct time_range uncut = ALL_TIME;
    for (size_t index = first; index < end; index++) {
        const struct chunk_ref *ref = &plan->chunks[index];
        if (ref->first_ts < sums->selection->from) {
            uncut.from = MAX(uncut.from, ref->last_ts);
            if (ref->id > 0)
                except(sums, ref->process_id, sums->selection->from);
        }
        CLEANUP(loaded_chunk_release)
        struct loaded_chunk *chunk = ref->last_ts >= sums->selection->to
                                         ? plan_load(sums->reader, plan, index, false)
                                         : NULL;
        if (chunk)
            except_cut_by_end(sums, chunk, &uncut);
    }
    return uncut;
}

/* ---- Chunks that need not be read ---- */

static bool is_all_covered(const struct stored_sums *sums, const struct chunk_ref *ref)
{
    int64_t first = stats_bucket_of(ref->first_ts);
    int64_t minutes = (ref->last_ts - first) / STATS_BUCKET + 1;
    bool is_covered = ref->id > 0 && minutes <= MOST_MINUTES_OF_CHUNK;
    for (int64_t minute = 0; is_covered && minute < minutes; minute++)
        is_covered = stored_sums_cover(sums, ref->process_id, first + minute * STATS_BUCKET);
    return is_covered;
}

static size_t end_of_thread(const struct plan *plan, size_t first)
{
    size_t end = first;
    while (end < plan->count && plan->chunks[end].thread_id == plan->chunks[first].thread_id)
        end++;
    return end;
}

static void drop_covered_chunks(struct stored_sums *sums, struct plan *plan)
{
    CLEANUP(hash_map_free) struct hash_map threads = HASH_MAP_OF(struct time_range);
    for (size_t first = 0, end; first < plan->count; first = end) {
        end = end_of_thread(plan, first);
        struct time_range *uncut =
            hash_map_put(&threads, MAP_KEY(plan->chunks[first].thread_id, 0));
        if (!sql_check_memory(&sums->reader->sql, uncut))
            return;
        *uncut = except_cut_spans(sums, plan, first, end);
    }
    size_t kept = 0;
    for (size_t index = 0; index < plan->count; index++) {
        const struct chunk_ref *ref = &plan->chunks[index];
        const struct time_range *uncut = hash_map_get(&threads, MAP_KEY(ref->thread_id, 0));
        if (ref->first_ts <= uncut->from || ref->last_ts >= uncut->to || !is_all_covered(sums, ref))
            plan->chunks[kept++] = *ref;
    }
    plan->count = kept;
}

void stored_sums_choose(struct stored_sums *sums, struct plan *plan)
{
    const struct selection *window = sums->selection;
    int64_t spans = 0;
    for (size_t index = 0; index < plan->count; index++)
        spans += plan->chunks[index].events;
    if (spans <= FEW_SPANS || window->least_dur != 0 || window->from < 0)
        return;
    sums->range = (struct minutes){stats_bucket_of(window->from),
                                   saturating_add(stats_bucket_of(window->to - 1), STATS_BUCKET)};
    sums->is_one_row = sums->reader->members != NULL;
    sums->exceptions = HASH_MAP_OF(bool);
    except_without_histograms(sums);
    if (sums->is_one_row)
        except_unmatched(sums);
    except_outer_parts(sums);
    drop_covered_chunks(sums, plan);
}
