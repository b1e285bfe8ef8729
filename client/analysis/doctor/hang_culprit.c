/* Which rank holds up the others, and why: by their stacks, of which the odd one says most, and by
 * their calls. */
#include "client/analysis/doctor/hang.h"

#include "client/analysis/doctor/hang_calls.h"
#include "client/analysis/doctor/hang_loop.h"
#include "client/analysis/doctor/traceback.h"

#include <stdio.h>

enum {
    MOST_COMPARED = 16,
    STEPS_COMPARED = 4,
};

#define LEAST_COMPARED (3 * SECOND)

/* A rank that fails is looked at just before. */
#define LAST_MOMENTS (500 * MILLISECOND)

struct rank {
    int64_t process_id;
    int64_t number;
    struct short_text name;
    int64_t step;
    bool has_entered;
    bool is_absent;
    bool has_finished;
    bool has_died;
    bool is_frozen;
    struct sampled_thread *thread; /* NULL without samples */
    size_t alike;                  /* how many ranks are like it, with itself */
    struct calls calls;
};

struct ranks {
    struct hang *hang;
    struct reader *reader;
    struct rank *items; /* from the oddest on */
    size_t count;
    size_t compared; /* the first so many have their calls */
    int64_t world_size;
};

#define FOR_EACH_COMPARED(each, ranks)                                                             \
    for (struct rank * (each) = (ranks)->items; (each) < (ranks)->items + (ranks)->compared;       \
         (each)++)

/* ---- The ranks ---- */

static struct rank rank_of(struct hang *hang, struct rows *row, struct time_range seen)
{
    struct rank rank = {row_int(row, "process_id"),
                        row_int(row, "rank"),
                        who_is(row),
                        row_has(row, "step") ? row_int(row, "step") : NO_LABEL,
                        .has_entered = strcmp(row_text(row, "state"), "entered") == 0,
                        .is_absent = strcmp(row_text(row, "state"), "never entered") == 0,
                        .has_finished = row_int(row, "has_finished"),
                        .has_died = row_int(row, "has_died"),
                        .is_frozen = row_int(row, "is_frozen")};
    rank.thread = survey_thread(&hang->survey, rank.process_id, 0, seen);
    return rank;
}

/* Ranks are alike if they are at the same line of the same step, after the same call. */
static struct map_key likeness_of(const struct rank *rank)
{
    struct stack_frame place = rank->thread ? rank->thread->place : (struct stack_frame){0};
    const struct call *latest = calls_latest(&rank->calls);
    struct call call = latest ? *latest : (struct call){0};
    int64_t facts[] = {place.line, rank->step, rank->is_absent, call.name_id, call.bytes};
    return MAP_KEY(place.function_id, text_hash((struct text){(const char *)facts, sizeof facts}));
}

static int compare_oddness(const void *first, const void *second)
{
    const struct rank *a = first;
    const struct rank *b = second;
    if (a->alike != b->alike)
        return COMPARE(a->alike, b->alike);
    return a->step != b->step ? COMPARE(a->step, b->step) : COMPARE(a->number, b->number);
}

static void sort_by_oddness(struct ranks *ranks)
{
    CLEANUP(hash_map_free) struct hash_map counts = HASH_MAP_OF(size_t);
    for (size_t index = 0; index < ranks->count; index++) {
        size_t *count = hash_map_put(&counts, likeness_of(&ranks->items[index]));
        if (!sql_check_memory(&ranks->reader->sql, count))
            return;
        ++*count;
    }
    for (size_t index = 0; index < ranks->count; index++)
        ranks->items[index].alike =
            *(size_t *)hash_map_get(&counts, likeness_of(&ranks->items[index]));
    ARRAY_SORT(ranks->items, ranks->count, compare_oddness);
}

/* Of many ranks, the oddest are compared with each other and with one of the crowd. */
static void read_calls(struct ranks *ranks)
{
    struct hang *hang = ranks->hang;
    ranks->compared = MIN(ranks->count, MOST_COMPARED);
    struct rank crowd = ranks->items[ranks->count - 1];
    ranks->items[ranks->count - 1] = ranks->items[ranks->compared - 1];
    ranks->items[ranks->compared - 1] = crowd;
    int64_t from = SQL_INT(&ranks->reader->sql, hang->whole.from,
                           "SELECT ifnull(min(ts), ?2) FROM (SELECT ts FROM main.steps WHERE"
                           " process_id = ?1 AND ts <= ?2 ORDER BY ts DESC LIMIT ?3)",
                           sql_int(hang->finding->fatal.process_id), sql_int(hang->whole.from),
                           sql_int(STEPS_COMPARED));
    struct time_range range = {MIN(from, hang->whole.from - LEAST_COMPARED), hang->whole.to + 1};
    FOR_EACH_COMPARED(rank, ranks)
    rank->calls = calls_read(&hang->survey, rank->process_id, range);
}

/* False unless there are several. */
static bool list_ranks(struct ranks *ranks, struct hang *hang, struct time_range seen)
{
    struct sql *sql = hang->doctor->sql;
    size_t count = (size_t)SQL_INT(sql, 0, "SELECT count(rank) FROM doctor_ranks");
    *ranks = (struct ranks){hang, hang->doctor->reader};
    ranks->items = count > 1 ? survey_allocate(&hang->survey, count, sizeof *ranks->items) : NULL;
    if (!ranks->items)
        return false;
    ROWS(rows, sql, "SELECT * FROM doctor_suspects");
    while (ranks->count < count && rows_next(rows)) {
        struct rank *rank = &ranks->items[ranks->count++];
        *rank = rank_of(hang, rows, seen);
        if (count > MOST_COMPARED)
            rank->calls = calls_read(&hang->survey, rank->process_id, hang->whole);
        ranks->world_size = MAX(row_int(rows, "world_size"), (int64_t)count);
    }
    if (ranks->count < 2)
        return false;
    sort_by_oddness(ranks);
    read_calls(ranks);
    return true;
}

/* The rank whose latest call this one has not reached; NULL if there is none. */
static const struct rank *waiter_for(const struct ranks *ranks, const struct rank *rank)
{
    FOR_EACH_COMPARED(other, ranks)
    {
        const struct call *call = calls_latest(&other->calls);
        const struct call *own = call ? calls_last_in_group(&rank->calls, call->group) : NULL;
        if (call && other != rank &&
            (own ? own->seq < call->seq : rank->is_absent || call->group_size >= ranks->world_size))
            return other;
    }
    return NULL;
}

static bool waits_for_ranks(const struct rank *rank)
{
    return rank->thread &&
           (rank->thread->wait == WAIT_COLLECTIVE || rank->thread->wait == WAIT_RENDEZVOUS);
}

static struct stack stack_of(const struct rank *rank)
{
    return rank && rank->thread ? rank->thread->stack : (struct stack){0};
}

static enum departure departure_of(const struct ranks *ranks, const struct rank *rank,
                                   const struct rank *other)
{
    if (!rank->thread || !other || rank->step > other->step)
        return IN_LOOP;
    return departure_from_loop(&ranks->hang->survey, rank->thread, stack_of(other));
}

static struct rank *rank_with(const struct ranks *ranks, int64_t process_id)
{
    struct rank *rank = ranks->items;
    while (rank->process_id != process_id)
        rank++;
    return rank;
}

/* ---- Words ---- */

/* A call that failed at once has no sample, but has a traceback. */
static void find_place(const struct ranks *ranks, const struct calls *calls,
                       const struct call *call, struct stack_frame *place)
{
    struct survey *survey = &ranks->hang->survey;
    ROWS(error, &ranks->reader->sql,
         "SELECT json_extract(args, '$.traceback') AS traceback FROM main.errors WHERE process_id"
         " = ? AND ts BETWEEN ? AND ? AND json_valid(args) ORDER BY ts",
         sql_int(calls->process_id), sql_int(call->ts), sql_int(call->end + SECOND));
    if (call == calls_latest(calls) && rows_next(error)) {
        const char *traceback = row_text(error, "traceback");
        char *kept = survey_allocate(survey, strlen(traceback), 1);
        if (kept && traceback_find_frame(memcpy(kept, traceback, strlen(traceback) + 1),
                                         CODE_OF_USER, place))
            return;
    }
    *place = place_of_call(survey, calls, call);
}

/* Appends such as "all_reduce at log (train.py:7)", and gives that place. */
static struct stack_frame append_call(const struct ranks *ranks, const struct calls *calls,
                                      const struct call *call, bool has_size)
{
    struct buffer *text = &ranks->hang->cause;
    struct stack_frame place = {0};
    find_place(ranks, calls, call, &place);
    append_call_name(text, ranks->reader, call);
    if (has_size)
        buffer_printf(text, " with %s", format_size(call->bytes).text);
    append_place(text, " at ", &place);
    return place;
}

static void conclude(const struct ranks *ranks, enum cause cause, const struct rank *rank,
                     struct stack_frame place, const char *advice)
{
    hang_conclude(ranks->hang, cause, rank->process_id, &place, advice);
    ranks->hang->finding->stacks_ts = rank->thread ? rank->thread->ts : 0;
}

#define ADVICE_FOR_SKIP                                                                            \
    "every rank must make that call: take it out of the branch that only some take, or have the "  \
    "ranks agree on the branch first, as with an all_reduce of a flag"

#define ADVICE_FOR_MISMATCH                                                                        \
    "every rank must call the same collectives in the same order: look at the branch that leads "  \
    "to the two calls"

/* ---- A rank that is stuck by itself ---- */

static bool is_stuck(const struct ranks *ranks, const struct rank *rank)
{
    const struct sampled_thread *thread = rank->thread;
    struct time_range seen = ranks->hang->seen;
    int64_t least = MAX((seen.to - seen.from) / 2, 2 * SECOND);
    return thread && (thread_runs(thread)
                          ? thread->place.is_users && thread->time >= least && !rank->has_finished
                          : thread->at_line >= least);
}

/* With NCCL a rank that has entered waits later, at whatever needs the result. */
static bool has_own_wait(const struct ranks *ranks, struct rank *rank)
{
    if (!is_stuck(ranks, rank) || waits_for_ranks(rank))
        return false;
    const struct rank *waiter = waiter_for(ranks, rank);
    enum wait wait = rank->thread->wait;
    bool is_vague = wait == WAIT_UNKNOWN || wait == WAIT_NATIVE_CODE || wait == WAIT_GPU ||
                    wait == WAIT_BUSY_LOOP || wait == WAIT_LOCK;
    if (is_vague && rank->has_entered)
        return false;
    thread_consult_dump(&ranks->hang->survey, rank->thread);
    wait = rank->thread->wait;
    if (!waiter && !rank->is_absent)
        return !waits_for_ranks(rank) && wait != WAIT_UNKNOWN && wait != WAIT_NATIVE_CODE &&
               wait != WAIT_GPU;
    return !waits_for_ranks(rank) && departure_of(ranks, rank, waiter) != LEFT_ALL_LOOPS;
}

/* Whether it polls further down a function in which the waiter made a rare call. It then waits for
 * the waiter, and not the other way round. */
static bool has_passed_call(const struct ranks *ranks, const struct rank *rank,
                            const struct rank *waiter)
{
    struct stack own = stack_of(rank);
    struct stack other = stack_of(waiter);
    size_t depth = stacks_common_depth(own, other);
    if (depth >= MIN(own.depth, other.depth) || rank->thread->wait != WAIT_SLEEP ||
        rank->step != waiter->step)
        return false;
    const struct call *call = calls_latest(&waiter->calls);
    return own.frames[depth].function_id == other.frames[depth].function_id &&
           own.frames[depth].line > other.frames[depth].line &&
           !call_was_in_step_before(&waiter->calls, call) &&
           !call_may_await_leader(ranks->reader, call);
}

/* `sequel` and `place` say what it did instead. */
static void blame_omission(const struct ranks *ranks, const struct rank *rank,
                           const struct rank *waiter, const char *sequel,
                           const struct stack_frame *place)
{
    struct buffer *text = &ranks->hang->cause;
    buffer_printf(text, "%s skipped the ", rank->name.text);
    struct stack_frame missed =
        append_call(ranks, &waiter->calls, calls_latest(&waiter->calls), false);
    buffer_printf(text, " that %s called, and %s", waiter->name.text, sequel);
    append_place(text, " at ", place);
    conclude(ranks, CAUSE_SKIPPED_COLLECTIVE, rank, missed, ADVICE_FOR_SKIP);
}

static bool blame_own_wait(const struct ranks *ranks, bool must_be_awaited)
{
    struct hang *hang = ranks->hang;
    FOR_EACH_COMPARED(rank, ranks)
    {
        const struct rank *waiter = waiter_for(ranks, rank);
        bool is_awaited = rank->is_absent || waiter;
        if (is_awaited != must_be_awaited || !has_own_wait(ranks, rank))
            continue;
        if (waiter && has_passed_call(ranks, rank, waiter)) {
            blame_omission(ranks, rank, waiter, "went on to sleep or poll", &rank->thread->place);
            return true;
        }
        struct short_text subject = rank->name;
        if (rank->alike == 1 && rank->process_id == hang->finding->fatal.process_id)
            subject = (struct short_text){"it"};
        if (rank->alike > 1)
            snprintf(subject.text, sizeof subject.text, "rank %d, like %d more,", (int)rank->number,
                     (int)rank->alike - 1);
        return hang_blame_thread(hang, subject.text, rank->process_id, 0);
    }
    return false;
}

static bool blame_freeze(const struct ranks *ranks)
{
    for (const struct rank *rank = ranks->items; rank < ranks->items + ranks->count; rank++) {
        if (rank->is_frozen) {
            hang_blame_freeze(ranks->hang, rank->name.text, rank->process_id);
            return true;
        }
    }
    return false;
}

/* ---- A rank that left ---- */

/* How often it fetched a batch or began a forward pass between the starts of two steps. */
static int64_t count_turns(const struct ranks *ranks, const struct rank *rank, int64_t last_step)
{
    return SQL_INT(&ranks->reader->sql, 0,
                   "SELECT count(*) FROM (SELECT min(ts) AS first_ts, max(ts) AS last_ts FROM"
                   " main.steps WHERE process_id = ?1 AND step BETWEEN ?2 - 100 AND ?2) CROSS JOIN"
                   " spans(first_ts, last_ts) WHERE process_id = ?1 AND ts >= first_ts AND name IN"
                   " ('DistributedDataParallel.forward', ?3, ?4)",
                   sql_int(rank->process_id), sql_int(last_step),
                   sql_string("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"),
                   sql_string("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"));
}

static void blame_lack_of_data(const struct ranks *ranks, const struct rank *rank,
                               const struct rank *waiter, const struct call *call)
{
    struct hang *hang = ranks->hang;
    struct buffer *text = &hang->cause;
    bool has_skipped = rank->step != NO_LABEL && count_turns(ranks, rank, rank->step) >
                                                     count_turns(ranks, waiter, rank->step);
    struct stack_frame loop = loop_of_steps(&hang->survey, rank->process_id, stack_of(waiter));
    buffer_printf(text, "%s %s: it left the loop", rank->name.text,
                  has_skipped ? "skipped a batch and its collectives" : "ran out of data");
    append_place(text, " at ", &loop);
    if (rank->step != NO_LABEL)
        buffer_printf(text, " in step %lld", (long long)rank->step);
    if (rank->has_finished)
        buffer_append_string(text, " and has ended with status 0");
    else if (rank->thread && rank->thread->place.is_users)
        append_place(text, " and went on to ", &rank->thread->place);
    buffer_printf(text, ", while %s called ", waiter->name.text);
    struct stack_frame awaited = append_call(ranks, &waiter->calls, call, false);
    conclude(ranks, has_skipped ? CAUSE_SKIPPED_COLLECTIVE : CAUSE_OUT_OF_DATA, rank,
             loop.function.size > 0 ? loop : awaited,
             has_skipped
                 ? "a rank that drops a batch must still run its backward pass, or all must "
                   "agree to drop it, as with an all_reduce of a flag"
                 : "give every rank the same number of batches, as DistributedSampler does, "
                   "or use DDP's `join()`; a `break` or `continue` on one rank has the same "
                   "effect");
}

static bool blame_departure(const struct ranks *ranks)
{
    FOR_EACH_COMPARED(rank, ranks)
    {
        const struct rank *waiter = waiter_for(ranks, rank);
        if (!waiter || (!rank->has_finished && departure_of(ranks, rank, waiter) == IN_LOOP))
            continue;
        const struct call *call = calls_latest(&waiter->calls);
        if (!rank->has_finished || rank->step < waiter->step ||
            call_is_habit(ranks->reader, &waiter->calls, call))
            blame_lack_of_data(ranks, rank, waiter, call);
        else
            blame_omission(ranks, rank, waiter, "has ended with status 0", NULL);
        return true;
    }
    return false;
}

/* ---- Calls that do not match ---- */

static struct divergence first_divergence(const struct ranks *ranks)
{
    struct divergence first = {0};
    bool has_traced = false;
    FOR_EACH_COMPARED(rank, ranks)
    {
        for (const struct rank *other = ranks->items; other < rank; other++) {
            struct divergence found = divergence_find(ranks->reader, other->calls, rank->calls);
            if (found.is_earlier && !has_traced) {
                found = divergence_trace_back(&ranks->hang->survey, found);
                has_traced = true;
            }
            if (found.calls[0] && (!first.calls[0] || found.calls[0]->ts < first.calls[0]->ts))
                first = found;
        }
    }
    return first;
}

/* How many ranks made that call, in that step. One stands for all of the crowd. */
static size_t count_callers(const struct ranks *ranks, const struct call *call)
{
    size_t count = 0;
    FOR_EACH_COMPARED(rank, ranks)
    {
        const struct call *own = calls_find(&rank->calls, call->group, call->seq);
        if (own && own->step == call->step && calls_match(ranks->reader, own, call))
            count +=
                rank == &ranks->items[ranks->compared - 1] ? ranks->count - ranks->compared + 1 : 1;
    }
    return count;
}

/* The one in the minority, or else the one that broke its habit. */
static int odd_side(const struct ranks *ranks, const struct divergence *found,
                    struct rank *const *sides)
{
    size_t callers[2];
    bool is_habit[2];
    for (int side = 0; side < 2; side++) {
        callers[side] = count_callers(ranks, found->calls[side]);
        is_habit[side] = call_is_habit(ranks->reader, &found->sides[side], found->calls[side]);
    }
    if (callers[0] != callers[1])
        return callers[1] < callers[0];
    return is_habit[0] != is_habit[1] ? is_habit[0] : sides[1]->number > sides[0]->number;
}

static void blame_mismatch(const struct ranks *ranks, const struct divergence *found,
                           struct rank *const *sides)
{
    struct buffer *text = &ranks->hang->cause;
    int odd = odd_side(ranks, found, sides);
    bool is_of_size = found->calls[0]->name_id == found->calls[1]->name_id;
    buffer_printf(text, "the collectives do not match, as %s called ", sides[odd]->name.text);
    struct stack_frame place =
        append_call(ranks, &found->sides[odd], found->calls[odd], is_of_size);
    buffer_printf(text, " where %s called ", sides[!odd]->name.text);
    struct stack_frame other =
        append_call(ranks, &found->sides[!odd], found->calls[!odd], is_of_size);
    conclude(ranks, CAUSE_MISMATCHED_COLLECTIVES, sides[odd],
             place.function.size == 0 && is_of_size ? other : place,
             is_of_size
                 ? "every rank must pass a tensor of the same shape and type: pad it, or use "
                   "all_gather_object"
                 : ADVICE_FOR_MISMATCH);
}

static void blame_skip(const struct ranks *ranks, const struct divergence *found,
                       struct rank *const *sides, int skipper)
{
    struct buffer *text = &ranks->hang->cause;
    const struct call *missed = found->calls[!skipper];
    buffer_printf(text, "%s skipped the ", sides[skipper]->name.text);
    struct stack_frame place = append_call(ranks, &found->sides[!skipper], missed, false);
    /* Its later calls of the same kind may have waited long enough to be sampled. */
    const struct call *last = calls_last_in_group(&sides[!skipper]->calls, missed->group);
    if (place.function.size == 0 && last && last->name_id == missed->name_id &&
        last->bytes == missed->bytes) {
        find_place(ranks, &sides[!skipper]->calls, last, &place);
        append_place(text, " at ", &place);
    }
    buffer_printf(text, " that %s called", sides[!skipper]->name.text);
    if (missed->step != NO_LABEL)
        buffer_printf(text, " in step %lld", (long long)missed->step);
    buffer_append_string(text, ", which was then paired with its ");
    struct stack_frame next =
        append_call(ranks, &found->sides[skipper], found->calls[skipper], false);
    if (found->calls[skipper]->step != missed->step)
        buffer_printf(text, " of step %lld", (long long)found->calls[skipper]->step);
    bool is_extra = count_callers(ranks, missed) < count_callers(ranks, found->calls[skipper]);
    conclude(ranks, CAUSE_SKIPPED_COLLECTIVE, sides[is_extra ? !skipper : skipper],
             place.function.size > 0 ? place : next, ADVICE_FOR_SKIP);
}

static bool blame_divergence(const struct ranks *ranks)
{
    struct divergence found = first_divergence(ranks);
    if (!found.calls[0])
        return false;
    struct rank *sides[] = {rank_with(ranks, found.sides[0].process_id),
                            rank_with(ranks, found.sides[1].process_id)};
    bool can_pair = calls_match(ranks->reader, found.calls[0], found.calls[1]);
    for (int side = 0; side < 2 && !can_pair; side++) {
        if (found.calls[side]->step == sides[side]->step &&
            found.calls[side]->step <= found.calls[!side]->step &&
            departure_of(ranks, sides[side], sides[!side]) != IN_LOOP &&
            call_is_habit(ranks->reader, &found.sides[!side], found.calls[!side])) {
            blame_lack_of_data(ranks, sides[side], sides[!side],
                               calls_latest(&sides[!side]->calls));
            return true;
        }
    }
    int skipper = divergence_skipper(ranks->reader, &found);
    /* A rank that skipped a call runs out of them first. If not, only its steps' numbers differ. */
    if (can_pair && waiter_for(ranks, sides[!skipper]) == sides[skipper])
        return false;
    if (skipper >= 0)
        blame_skip(ranks, &found, sides, skipper);
    else
        blame_mismatch(ranks, &found, sides);
    return true;
}

/* ---- All wait ---- */

static void append_wait_in_call(const struct ranks *ranks, const struct rank *rank)
{
    struct buffer *text = &ranks->hang->cause;
    struct text name = thread_collective(rank->thread);
    const struct call *latest = calls_latest(&rank->calls);
    buffer_printf(text, "%s called ", rank->name.text);
    if (name.size == 0 && latest)
        append_call_name(text, ranks->reader, latest);
    else if (name.size == 0)
        buffer_append_string(text, "a collective");
    buffer_append(text, name.data, name.size);
    append_place(text, " at ", &rank->thread->place);
}

/* Calls in different groups, and sends and receives, share no numbers. */
static bool blame_different_waits(const struct ranks *ranks)
{
    const struct rank *odd = &ranks->items[0];
    const struct rank *usual = &ranks->items[ranks->compared - 1];
    if (!waits_for_ranks(odd) || !waits_for_ranks(usual) ||
        (odd->has_entered && usual->has_entered))
        return false;
    if (odd->alike == usual->alike && odd->number < usual->number) {
        odd = usual;
        usual = ranks->items;
    }
    bool is_alike = stacks_common_depth(stack_of(odd), stack_of(usual)) == stack_of(odd).depth;
    bool is_one_way = text_equal(thread_collective(odd->thread), text_of("recv")) ||
                      text_equal(thread_collective(odd->thread), text_of("send"));
    if ((is_alike && !is_one_way && !odd->is_absent && !usual->is_absent) ||
        (int64_t)ranks->count < ranks->world_size)
        return false;
    buffer_append_string(&ranks->hang->cause, "the collectives do not match, as ");
    append_wait_in_call(ranks, odd);
    buffer_append_string(&ranks->hang->cause, " where ");
    append_wait_in_call(ranks, usual);
    conclude(ranks, CAUSE_MISMATCHED_COLLECTIVES, odd, odd->thread->place,
             "each waits for the other: make the calls in the same order and group on all ranks, "
             "and give each send a receive");
    return true;
}

static bool blame_communication(const struct ranks *ranks)
{
    for (size_t index = 0; index < ranks->count; index++) {
        if (!ranks->items[index].has_entered)
            return false;
    }
    if ((int64_t)ranks->count < ranks->world_size)
        return false;
    const struct rank *rank = rank_with(ranks, ranks->hang->finding->fatal.process_id);
    struct stack_frame place = rank->thread ? rank->thread->place : (struct stack_frame){0};
    buffer_printf(&ranks->hang->cause, "all %zu ranks made that same call", ranks->count);
    append_place(&ranks->hang->cause, ", at ", &place);
    conclude(
        ranks, CAUSE_COMMUNICATION, rank, place,
        "check the network (NCCL_DEBUG=INFO), and that all ranks call with the same shapes and "
        "the same root");
    return true;
}

/* ---- The rendezvous ---- */

static bool blame_latecomer(const struct ranks *ranks)
{
    struct hang *hang = ranks->hang;
    const struct rank *waiter = rank_with(ranks, hang->finding->fatal.process_id);
    struct stack_frame meeting = waiter->thread ? waiter->thread->place : (struct stack_frame){0};
    FOR_EACH_COMPARED(rank, ranks)
    {
        if (!rank->is_absent || (rank->has_died && !is_stuck(ranks, rank)))
            continue;
        conclude(ranks, CAUSE_NEVER_JOINED, rank, meeting,
                 "every rank must call init_process_group: see what keeps that one from it");
        if (rank->has_finished && !is_stuck(ranks, rank)) {
            buffer_printf(&hang->cause, "%s exited with status 0, and never joined",
                          rank->name.text);
            append_place(&hang->cause, " the others at ", &meeting);
        } else if (rank->thread) {
            buffer_printf(&hang->cause, "%s never joined, as ", rank->name.text);
            hang_blame_thread(hang, "it", rank->process_id, 0);
            hang->finding->cause = CAUSE_NEVER_JOINED;
        }
        return true;
    }
    return false;
}

/* ---- The verdict ---- */

/* That is the cause then, and has a finding of its own. */
static bool has_dead_rank(const struct ranks *ranks)
{
    for (size_t index = 0; index < ranks->count; index++) {
        if (ranks->items[index].has_died && !is_stuck(ranks, &ranks->items[index]))
            return true;
    }
    return false;
}

bool hang_blame_rank(struct hang *hang)
{
    struct ranks ranks;
    if (!list_ranks(&ranks, hang, hang->seen))
        return false;
    if (hang_is_at_rendezvous(hang))
        return blame_latecomer(&ranks) || blame_communication(&ranks);
    if (has_dead_rank(&ranks))
        return false;
    return blame_freeze(&ranks) || blame_own_wait(&ranks, true) || blame_divergence(&ranks) ||
           blame_departure(&ranks) || blame_own_wait(&ranks, false) ||
           blame_different_waits(&ranks) || blame_communication(&ranks);
}

bool hang_blame_calls(struct hang *hang)
{
    struct ranks ranks;
    struct time_range end = {hang->whole.to - LAST_MOMENTS, hang->whole.to};
    return list_ranks(&ranks, hang, end) && !has_dead_rank(&ranks) &&
           (blame_divergence(&ranks) || blame_departure(&ranks));
}
