#include "tests/e2e/property_log.h"

#include "common/buffer.h"
#include "common/hash_map.h"

const char *property_case = "";

static const struct {
    const char *word;
    const char *times; /* gives the pid, tid and ts of each such call */
} kinds[CALL_KINDS] = {
    [CALL_BEGIN] = {"begin", "SELECT pid, tid, ts FROM spans"},
    [CALL_END] = {"end", "SELECT pid, tid, ts + dur FROM spans WHERE NOT open"},
    [CALL_INSTANT] = {"instant", "SELECT pid, tid, ts FROM instants"},
    [CALL_COUNTER] = {"counter", "SELECT pid, tid, ts FROM counters WHERE category != 'memory'"},
    [CALL_ASYNC_BEGIN] = {"async_begin", "SELECT pid, tid, ts FROM async_spans"},
    [CALL_ASYNC_END] = {"async_end",
                        "SELECT pid, end_tid, ts + dur FROM async_spans WHERE NOT open"},
    [CALL_FLOW_OUT] = {"flow_out", "SELECT DISTINCT pid, from_tid, ts FROM flows WHERE from_tid"},
    [CALL_FLOW_IN] = {"flow_in", "SELECT pid, to_tid, ts + dur FROM flows"},
    [CALL_ALLOC] = {"alloc", "SELECT pid, tid, ts FROM allocations WHERE kind = 'alloc'"},
    [CALL_FREE] = {"free", "SELECT pid, tid, ts FROM allocations WHERE kind = 'free'"},
    [CALL_STEP] = {"step", "SELECT pid, 0, ts FROM steps"},
    [CALL_STEP_END] = {"step_end", "SELECT pid, 0, ts + dur FROM steps WHERE NOT open"
                                   " EXCEPT SELECT pid, 0, ts FROM steps"},
    [CALL_ARG_NEXT] = {"arg_next"},
    [CALL_ARG_INT] = {"arg_int"},
    [CALL_ARG_DOUBLE] = {"arg_double"},
    [CALL_ARG_STRING] = {"arg_string"},
    [CALL_THREAD] = {"thread"},
    [CALL_EXIT] = {"exit"},
};

/* ---- Parsing ---- */

static enum call_kind kind_of(const char *word)
{
    enum call_kind kind = 0;
    while (kind < CALL_KINDS && strcmp(kinds[kind].word, word) != 0)
        kind++;
    assert_property(kind < CALL_KINDS, "the log has a call '%s'", word);
    return kind;
}

static int64_t take_number(char **rest, const char *separators)
{
    return (int64_t)strtoull(strsep(rest, separators), NULL, 10);
}

static struct call parse_call(char *line, int64_t clock_offset)
{
    struct call call = {.kind = kind_of(strsep(&line, "\t"))};
    call.pid = (int)take_number(&line, "\t");
    call.tid = (int)take_number(&line, "\t");
    call.earliest = take_number(&line, "\t") + clock_offset - CLOCK_TOLERANCE;
    call.latest = take_number(&line, "\t") + clock_offset + CLOCK_TOLERANCE;
    call.ts = call.earliest;
    call.id = take_number(&line, "\t");
    call.category = strsep(&line, "\t");
    call.name = strsep(&line, "\t");
    call.value = line;
    return call;
}

static void bind_flows(struct call_log *log)
{
    CLEANUP(hash_map_free) struct hash_map latest_outs = HASH_MAP_OF(struct call *);
    for (struct call *call = log->calls; call < log->calls + log->count; call++) {
        if (call->kind != CALL_FLOW_OUT && call->kind != CALL_FLOW_IN)
            continue;
        struct call **out = hash_map_put(&latest_outs, MAP_KEY(call->pid, call->id));
        if (call->kind == CALL_FLOW_OUT) {
            *out = call;
        } else if (*out) {
            call->out = *out;
            call->out->is_answered = true;
        }
    }
}

/* ---- Times ---- */

static bool is_timed(const struct call *call)
{
    return kinds[call->kind].times && (call->kind != CALL_FLOW_OUT || call->is_answered);
}

static int tid_in_tables(const struct call *call)
{
    return call->kind == CALL_STEP || call->kind == CALL_STEP_END ? 0 : call->tid;
}

static int compare_as_rows(const void *first, const void *second)
{
    const struct call *a = *(struct call *const *)first;
    const struct call *b = *(struct call *const *)second;
    if (a->kind != b->kind)
        return COMPARE(a->kind, b->kind);
    if (a->pid != b->pid)
        return COMPARE(a->pid, b->pid);
    if (tid_in_tables(a) != tid_in_tables(b))
        return COMPARE(tid_in_tables(a), tid_in_tables(b));
    return COMPARE(a, b);
}

static char *query_times(const char *session)
{
    const char *sql = "";
    for (int kind = 0; kinds[kind].times; kind++)
        sql = format("%s%s SELECT %d, * FROM (%s)", sql, kind > 0 ? " UNION ALL" : "", kind,
                     kinds[kind].times);
    return (char *)query_in(session, format("%s ORDER BY 1, 2, 3, 4", sql));
}

static void take_time(struct call *call, char **rows)
{
    const char *word = kinds[call->kind].word;
    bool is_there = *rows && take_number(rows, ",") == call->kind &&
                    take_number(rows, ",") == call->pid &&
                    take_number(rows, ",") == tid_in_tables(call);
    assert_property(is_there, "the session has too few of '%s' in thread %d, or too many before",
                    word, call->tid);
    call->ts = take_number(rows, " ");
    assert_property(call->earliest <= call->ts && call->ts <= call->latest,
                    "'%s' in thread %d is at %" PRId64 ", not in %" PRId64 "..%" PRId64, word,
                    call->tid, call->ts, call->earliest, call->latest);
}

/* A thread's nth call of a kind is its nth row of that kind, so events need no identifying mark. */
static void take_times(struct call_log *log, const char *session)
{
    AUTO_FREE struct call **timed = calloc(log->count + 1, sizeof(struct call *));
    size_t count = 0;
    for (struct call *call = log->calls; call < log->calls + log->count; call++) {
        if (is_timed(call))
            timed[count++] = call;
    }
    qsort(timed, count, sizeof(struct call *), compare_as_rows);
    char *rows = query_times(session);
    for (size_t index = 0; index < count; index++)
        take_time(timed[index], &rows);
    assert_property(!rows, "the session has calls that were not made: %.200s", rows);
}

static void check_follows(struct hash_map *latest_times, const struct call *call, int tid)
{
    int64_t *latest = hash_map_put(latest_times, MAP_KEY(call->pid, tid));
    assert_property(*latest <= call->ts,
                    "'%s' at %" PRId64 " precedes an earlier call, at %" PRId64,
                    kinds[call->kind].word, call->ts, *latest);
    *latest = call->ts;
}

static void check_order(const struct call_log *log)
{
    CLEANUP(hash_map_free) struct hash_map latest_times = HASH_MAP_OF(int64_t);
    for (const struct call *call = log->calls; call < log->calls + log->count; call++) {
        if (!is_timed(call))
            continue;
        check_follows(&latest_times, call, call->tid);
        bool held_the_shared_lock = call->kind >= CALL_COUNTER;
        if (held_the_shared_lock)
            check_follows(&latest_times, call, 0);
    }
}

struct call_log call_log_read(const char *path, const char *session)
{
    int64_t clock_offset =
        strtoll(query_in(session, "SELECT value FROM meta WHERE key = 'clock_offset'"), NULL, 10);
    struct call_log log = {0};
    for (char *rest = (char *)read_file(path, NULL); *rest;) {
        assert_property(ARRAY_RESERVE(log.calls, log.capacity, log.count + 1), "out of memory");
        log.calls[log.count++] = parse_call(strsep(&rest, "\n"), clock_offset);
    }
    bind_flows(&log);
    take_times(&log, session);
    check_order(&log);
    return log;
}

void call_log_free(struct call_log *log)
{
    free(log->calls);
}
