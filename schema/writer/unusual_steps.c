/*
 * Which steps history keeps whole. A verdict depends only on the rows of the steps around it, so it
 * is the same for every rank, however the work is divided, and after a restart.
 */
#include "schema/writer/state.h"

#include "common/percentile.h"
#include "schema/session/scan.h"

#include <math.h>

enum {
    RECENT_STEPS = 32,
    LEAST_RECENT_STEPS = 3,
    COMMON_COUNT = 4, /* of the recent steps */
    PACE_STEPS = 4,
    EDGE_STEPS = 3, /* at the start and the end of a process */
    STEPS_BEFORE = RECENT_STEPS + 4,
    STEPS_AFTER = PACE_STEPS + 4,
    LESS_FOR_NEIGHBOUR = 5,
};

#define LEAST_EXCESS (2 * MILLISECOND)

/* ---- Reading ---- */

static void read_steps(struct team *team, struct teammate *member)
{
    struct sql *sql = &team->writer->sql;
    SQL_FOR_EACH (rows, sql,
                  "SELECT step, ts, dur FROM steps WHERE process_id = ?1 AND ts BETWEEN"
                  " ifnull((SELECT ts FROM steps WHERE process_id = ?1 AND ts < ?2"
                  "  ORDER BY ts DESC LIMIT 1 OFFSET ?4), 0) AND"
                  " ifnull((SELECT ts FROM steps WHERE process_id = ?1 AND ts >= ?3"
                  "  ORDER BY ts LIMIT 1 OFFSET ?5), 1 << 62) ORDER BY ts",
                  sql_int(member->process_id), sql_int(member->settled_ts), sql_int(team->horizon),
                  sql_int(STEPS_BEFORE), sql_int(STEPS_AFTER)) {
        struct judged_step step = {sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1),
                                   sqlite3_column_int64(rows, 2), sqlite3_column_int64(rows, 2)};
        if (member->count > 0) {
            struct judged_step *last = &member->steps[member->count - 1];
            last->period = step.ts - last->ts;
            last->dur = MIN(last->dur, last->period);
        }
        if (sql_check_memory(sql, ARRAY_PUSH(member->steps, member->capacity, member->count, step)))
            member->first += step.ts < member->settled_ts;
    }
}

struct judged_step *teammate_step_at(const struct teammate *member, int64_t ts)
{
    size_t low = 0;
    for (size_t high = member->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (member->steps[middle].ts <= ts)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 ? &member->steps[low - 1] : NULL;
}

int64_t team_first_error(struct team *team, int64_t from, int64_t to)
{
    return SQL_INT(&team->writer->sql, INT64_MAX,
                   "SELECT ts FROM errors CROSS JOIN share_processes USING (process_id)"
                   " WHERE ts >= ? AND ts < ? AND team_id = ? ORDER BY ts",
                   sql_int(from), sql_int(to), sql_int(team->id));
}

static struct time_range extent_of(const struct teammate *member)
{
    const struct judged_step *last = &member->steps[member->count - 1];
    return (struct time_range){member->steps[0].ts, last->ts + last->period + 1};
}

/* The steps just before those to be judged may have them as neighbours. The rest of the earlier
 * ones only say what is usual. */
static size_t first_with_verdict(const struct teammate *member)
{
    return member->first - MIN(member->first, 2);
}

static void find_errors(struct team *team, const struct teammate *member)
{
    struct time_range rest = extent_of(member);
    for (int64_t ts; (ts = team_first_error(team, rest.from, rest.to)) != INT64_MAX;) {
        struct judged_step *step = teammate_step_at(member, ts);
        step->has_error = true;
        rest.from = MAX(step->ts + step->period, ts + 1);
    }
}

static bool find_nans_in(struct team *team, const struct teammate *member, struct time_range extent)
{
    bool has_any = false;
    struct selection window = selection_at(&SELECT_ALL, extent.from, extent.to);
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(&team->reader, &window, EVENT_COUNTER,
              &(struct plan_filter){INT64_MIN, INT64_MAX, member->process_id}, &plan);
    CLEANUP(scan_end) struct scan scan = {&team->reader, &plan};
    for (const struct event *sample; (sample = scan_next(&scan));) {
        if (!isfinite(bits_to_double(sample->value)) && sample->ts >= extent.from &&
            sample->ts < extent.to)
            has_any = teammate_step_at(member, sample->ts)->has_nan = true;
    }
    return has_any;
}

/* Those of the earlier steps only say whether a later one is common. */
static void find_nans(struct team *team, const struct teammate *member)
{
    struct time_range extent = extent_of(member);
    int64_t ts = member->steps[first_with_verdict(member)].ts;
    if (find_nans_in(team, member, (struct time_range){ts, extent.to}))
        find_nans_in(team, member, (struct time_range){extent.from, ts});
}

/* ---- One rank ---- */

static void raise_verdict(struct verdict *verdict, struct verdict other)
{
    if (other.kept_for && (!verdict->kept_for || other.worth > verdict->worth))
        *verdict = other;
}

struct verdict verdict_of_sample(int64_t number)
{
    if (number % SAMPLE_STRIDE != 0)
        return (struct verdict){0};
    struct verdict verdict = {"sample", 1};
    for (number /= SAMPLE_STRIDE; number != 0 && number % SAMPLE_THINNING == 0;
         number /= SAMPLE_THINNING)
        verdict.worth++;
    return verdict;
}

static int64_t worth_of_time(int64_t time)
{
    return WORTH_OF_UNUSUAL + 2 * (64 - (int64_t)__builtin_clzll((uint64_t)time | 1));
}

/* The periods of the latest steps, in rising order. */
struct recent {
    int64_t periods[RECENT_STEPS];
    size_t count;
    int errors;
    int nans;
};

static void recent_add(struct recent *recent, const struct judged_step *step)
{
    size_t place = recent->count++;
    for (; place > 0 && recent->periods[place - 1] > step->period; place--)
        recent->periods[place] = recent->periods[place - 1];
    recent->periods[place] = step->period;
    recent->errors += step->has_error;
    recent->nans += step->has_nan;
}

static void recent_remove(struct recent *recent, const struct judged_step *step)
{
    size_t place = 0;
    while (recent->periods[place] != step->period)
        place++;
    memmove(&recent->periods[place], &recent->periods[place + 1],
            (--recent->count - place) * sizeof *recent->periods);
    recent->errors -= step->has_error;
    recent->nans -= step->has_nan;
}

static int64_t recent_percentile(const struct recent *recent, unsigned percent)
{
    return recent->periods[percentile_place(recent->count, percent)];
}

/* It is taken from the quicker half, which slow steps do not widen. */
static int64_t spread_of(const struct recent *recent)
{
    return recent_percentile(recent, 50) - recent_percentile(recent, 25);
}

static struct verdict judge_length(const struct judged_step *step, const struct recent *recent)
{
    int64_t excess = step->period - step->usual;
    if (excess < MAX(MAX(step->usual / 4, 8 * spread_of(recent)), LEAST_EXCESS))
        return (struct verdict){0};
    bool is_common = recent->count > COMMON_COUNT &&
                     recent->periods[recent->count - COMMON_COUNT] - step->usual >= excess / 2;
    return (struct verdict){step->period - step->dur > excess / 2 ? "gap" : "slow",
                            is_common ? WORTH_OF_COMMON : worth_of_time(excess)};
}

/* Of a step that is the first of several in a row which are all slower, or all quicker. */
static struct verdict judge_pace(const struct judged_step *step, const struct recent *recent)
{
    int64_t bar = MAX(MAX(step->usual / 10, 4 * spread_of(recent)), LEAST_EXCESS);
    int64_t sign = step->period > step->usual ? 1 : -1;
    if (sign * (step[-1].period - step->usual) >= bar)
        return (struct verdict){0};
    int64_t change = 0;
    for (size_t index = 0; index < PACE_STEPS; index++) {
        if (sign * (step[index].period - step->usual) < bar)
            return (struct verdict){0};
        change += sign * (step[index].period - step->usual);
    }
    return (struct verdict){"pace", worth_of_time(change)};
}

static struct verdict judge_trouble(const char *name, bool has_it, int recent_count)
{
    return (struct verdict){has_it ? name : NULL,
                            recent_count >= COMMON_COUNT ? WORTH_OF_COMMON : WORTH_OF_FAILURE};
}

static void judge_member(struct teammate *member)
{
    struct recent recent = {0};
    for (size_t index = 0; index < member->count; index++) {
        struct judged_step *step = &member->steps[index];
        size_t later = member->count - 1 - index;
        step->is_settled = later > PACE_STEPS || member->end_ts != INT64_MAX;
        step->usual = recent.count >= LEAST_RECENT_STEPS ? recent_percentile(&recent, 50) : 0;
        if (step->usual > 0 && index >= first_with_verdict(member)) {
            raise_verdict(&step->own, judge_length(step, &recent));
            if (later >= PACE_STEPS)
                raise_verdict(&step->own, judge_pace(step, &recent));
        }
        raise_verdict(&step->own, judge_trouble("error", step->has_error, recent.errors));
        raise_verdict(&step->own, judge_trouble("nan", step->has_nan, recent.nans));
        if (index < EDGE_STEPS)
            raise_verdict(&step->own, (struct verdict){"first", worth_of_time(4 * MILLISECOND)});
        if (later < EDGE_STEPS && member->end_ts != INT64_MAX)
            raise_verdict(&step->own,
                          (struct verdict){"last", member->has_failed
                                                       ? WORTH_OF_FAILURE
                                                       : worth_of_time(16 * MILLISECOND)});
        if (recent.count == RECENT_STEPS)
            recent_remove(&recent, step - RECENT_STEPS);
        recent_add(&recent, step);
    }
}

/* ---- All ranks ---- */

/* By its number, or where the ranks count differently by its time. */
static struct judged_step *find_same_step(const struct teammate *member,
                                          const struct judged_step *step)
{
    int64_t middle = step->ts + step->period / 2;
    struct judged_step *found = teammate_step_at(member, middle);
    size_t place = found ? (size_t)(found - member->steps) : 0;
    for (size_t index = place - MIN(place, 2); index < MIN(place + 3, member->count); index++) {
        if (member->steps[index].number == step->number &&
            !(found && found->number == step->number))
            return &member->steps[index];
    }
    return found && middle <= found->ts + found->period ? found : NULL;
}

static void share_verdict(struct team *team, const struct judged_step *step)
{
    bool has_neighbours = step->own.worth > WORTH_OF_COMMON &&
                          strcmp(step->own.kept_for, "first") != 0 &&
                          strcmp(step->own.kept_for, "last") != 0;
    struct verdict beside = {has_neighbours ? "neighbour" : NULL,
                             step->own.worth - LESS_FOR_NEIGHBOUR};
    for (struct teammate *member = team->members; member < team->members + team->count; member++) {
        struct judged_step *same = find_same_step(member, step);
        if (!same)
            continue;
        raise_verdict(&same->verdict, step->own);
        if (same > member->steps && !same[-1].own.kept_for)
            raise_verdict(&same[-1].verdict, beside);
        if (same + 1 < member->steps + member->count && !same[1].own.kept_for)
            raise_verdict(&same[1].verdict, beside);
    }
}

void team_judge_steps(struct team *team)
{
    const struct teammate *end = team->members + team->count;
    for (struct teammate *member = team->members; member < end; member++) {
        read_steps(team, member);
        if (member->count == 0)
            continue;
        find_errors(team, member);
        find_nans(team, member);
        judge_member(member);
    }
    for (struct teammate *member = team->members; member < end; member++) {
        for (size_t index = first_with_verdict(member); index < member->count; index++) {
            struct judged_step *step = &member->steps[index];
            if (step->own.kept_for)
                share_verdict(team, step);
            if (index == 0 || step->number != step[-1].number)
                raise_verdict(&step->verdict, verdict_of_sample(step->number));
        }
    }
}
