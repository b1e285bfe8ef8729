/* The Nth write or allocation fails, for every N, while the writer stores a series of batches. */
#include "client/analysis/tables/tables.h"
#include "proto/shm/batch_builder.h"
#include "proto/wire/batch_check.h"
#include "schema/session/session_file.h"
#include "schema/writer/writer.h"
#include "tests/support/failing_calls.h"
#include "tests/support/sandbox.h"

#define PATH "s.db"
#define START (100 * SECOND)

enum {
    BATCHES = 3,
    SPANS_PER_BATCH = PACKED_LEAST_SPANS,
    POINTS_PER_BATCH = PROFD__POINT_KIND__ERROR + 1,
    EMITTED = BATCHES * (SPANS_PER_BATCH + POINTS_PER_BATCH) + 1,
    MOST_ATTEMPTS = 3,
};

static Profd__Batch *batches[BATCHES];
static struct message_arena batch_memory;

/* ---- The series: one span around it all, and in each batch every kind of event ---- */

static int64_t start_of_batch(int index)
{
    return START + (index + 1) * MILLISECOND;
}

static void add_serial(struct batch_builder *builder, uint32_t owner, int serial)
{
    batch_builder_add_arg(builder, owner, batch_builder_string(builder, text_of("serial")),
                          PROFD__ARG_TYPE__INT, serial);
    batch_builder_add_arg(builder, owner, batch_builder_string(builder, text_of("text")),
                          PROFD__ARG_TYPE__STRING,
                          batch_builder_string(builder, text_of("not UTF-8: \xff")));
}

static void add_spans(struct batch_builder *builder, int index)
{
    uint32_t name = batch_builder_name(builder, text_of("test"), text_of("whole"));
    uint32_t whole = batch_builder_add_span(builder, START + 1, name, 0, 0);
    if (index == BATCHES - 1)
        batch_builder_end_span(builder, whole, start_of_batch(BATCHES) - START - 2);
    name = batch_builder_name(builder, text_of("test"), text_of("work"));
    for (int count = 0; count < SPANS_PER_BATCH; count++) {
        uint32_t span =
            batch_builder_add_span(builder, start_of_batch(index) + count * 100, name, 1, 0);
        batch_builder_end_span(builder, span, 50);
        add_serial(builder, 2 * span, index * SPANS_PER_BATCH + count);
        /* With such a key they cannot be stored as they are. */
        if (index == BATCHES - 1)
            batch_builder_add_arg(builder, 2 * span,
                                  batch_builder_string(builder, text_of("status")),
                                  PROFD__ARG_TYPE__INT, 0);
    }
}

/* In the order of their kinds, each begin, out, alloc and step is followed by its answer. */
static void add_points(struct batch_builder *builder, int index)
{
    uint32_t name = batch_builder_name(builder, text_of("test"), text_of("point"));
    uint32_t pool = batch_builder_name(builder, text_of("memory"), text_of("heap"));
    uint32_t message = batch_builder_string(builder, text_of("message"));
    for (int kind = 0; kind < POINTS_PER_BATCH; kind++) {
        struct batch_point point = {
            .kind = kind,
            .time = start_of_batch(index) + 100 * MICROSECOND + kind,
            .span_plus_one = 1,
            .name =
                kind == PROFD__POINT_KIND__ALLOC || kind == PROFD__POINT_KIND__FREE ? pool : name,
            .id = 16 + index,
            .value = kind == PROFD__POINT_KIND__ERROR ? (int64_t)message : 1 + index,
        };
        add_serial(builder, batch_builder_add_point(builder, &point), index);
    }
}

static Profd__Batch *make_batch(struct batch_builder *builder, int index)
{
    static const uint32_t no_names = 0;
    batch_builder_reset(builder, "", &no_names);
    builder->packs_spans = index > 0;
    batch_builder_open_thread(builder);
    add_spans(builder, index);
    add_points(builder, index);
    batch_builder_close_thread(builder,
                               &(struct thread_identity){.serial = 1, .start = START, .tid = 1}, 0);
    Profd__Batch *batch = batch_builder_finish(builder);
    batch->sequence = index + 1;
    batch->until = start_of_batch(index + 1);
    const char *broken_rule = batch_check(batch, 2 * START);
    cr_assert_null(broken_rule, "%s", broken_rule);

    AUTO_BUFFER frame = {0};
    struct text body;
    cr_assert(frame_append(&frame, &batch->base) == 0 &&
              frame_peek(buffer_text(&frame), &body) == 1);
    return frame_unpack(&batch_memory, &profd__batch__descriptor, body);
}

static void enter(void)
{
    sandbox_enter();
    failing_calls_install();
    struct batch_builder *builder = batch_builder_new();
    for (int index = 0; index < BATCHES; index++)
        batches[index] = make_batch(builder, index);
    batch_builder_free(builder);
}

TestSuite(writer_fault, .init = enter, .fini = sandbox_leave);

/* ---- Writing, as the daemon does ---- */

struct play {
    const char *fault; /* for messages */
    bool is_created;
    bool is_stored[BATCHES];
    int failures;
    struct writer_totals totals;
};

static bool succeeded(struct play *play, int result)
{
    failing_calls_mend();
    play->failures += result < 0;
    cr_assert_leq(play->failures, MOST_ATTEMPTS, "%s: the writer does not recover", play->fault);
    return result == 0;
}

/* The only calls to writer.h are here. */
static void write_series(struct play *play)
{
    Profd__Process process = PROFD__PROCESS__INIT;
    process.name = "job";
    Profd__Stream hello = PROFD__STREAM__INIT;
    hello.id = bytes_of_text(text_of("0123456789abcdef"));
    hello.start = START;
    hello.is_recording = true;
    hello.process = &process;
    struct stream_source source = {.hello = &hello, .pid = 1, .connected = START};
    struct session_settings settings = {.start = START, .stop = WRITER_NEVER};
    struct session_clock clock = {.boot_id = "boot", .now = START, .offset = 20000 * DAY};
    struct stream_end end = {.time = start_of_batch(BATCHES), .reason = "exit", .is_whole = true};

    struct failure failure;
    struct writer *writer = NULL;
    play->is_created =
        succeeded(play, writer_create(PATH, "s", &settings, &clock, &writer, &failure));
    if (!play->is_created)
        return;
    writer_add_stream(writer, &source);
    for (int index = 0; index < BATCHES; index++) {
        writer_add_batch(writer, &source, batches[index]);
        play->is_stored[index] = succeeded(play, writer_commit(writer, &failure));
    }
    writer_end_stream(writer, &source, &end);
    writer_advance(writer, end.time + MILLISECOND);
    while (!succeeded(play, writer_finish(writer, &failure)))
        continue;
    play->totals = writer_status(writer).totals;
    writer_free(writer);
}

/* ---- Reading ---- */

static void expect(struct sql *sql, const struct play *play, const char *query,
                   const char *expected)
{
    sqlite3_stmt *row = NULL;
    sqlite3_prepare_v2(sql->db, query, -1, &row, NULL);
    cr_assert(sql_next(sql, row), "%s: %s: %s", play->fault, query, sqlite3_errmsg(sql->db));
    AUTO_BUFFER actual = {0};
    for (int column = 0; column < sqlite3_column_count(row); column++)
        buffer_printf(&actual, "%s%s", column > 0 ? "," : "", sql_column_text(row, column).data);
    sqlite3_finalize(row);
    if (strcmp(buffer_string(&actual), expected) != 0)
        cr_assert_fail("%s: %s\n gave:     %s\n expected: %s", play->fault, query,
                       buffer_string(&actual), expected);
}

/* A batch is stored whole if its commit succeeded, and else counted whole. */
static void check_counts(struct sql *sql, const struct play *play)
{
    int stored = 0;
    int serial_sum = 0;
    for (int index = 0; index < BATCHES; index++) {
        stored += play->is_stored[index];
        for (int count = 0; count < SPANS_PER_BATCH && play->is_stored[index]; count++)
            serial_sum += index * SPANS_PER_BATCH + count;
    }
    int spans = stored * SPANS_PER_BATCH;
    int ended_wholes = play->is_stored[BATCHES - 1];
    int wholes = stored > 0; /* one whose end was lost is kept, and marked open */
    int lost = EMITTED - spans - wholes - stored * POINTS_PER_BATCH;
    expect(sql, play,
           "SELECT count(*), count(DISTINCT args ->> 'serial'), total(args ->> 'serial'),"
           " count(*) FILTER (WHERE args ->> 'text' LIKE 'not UTF-8: _' AND parent_id)"
           " FROM spans WHERE name = 'work'",
           format("%d,%d,%d.0,%d", spans, spans, serial_sum, spans));
    expect(sql, play, "SELECT count(*), total(NOT open) FROM spans WHERE name = 'whole'",
           format("%d,%d.0", wholes, ended_wholes));
    expect(sql, play, "SELECT total(count) FROM op_stats WHERE name = 'work'",
           format("%d.0", spans));
    expect(
        sql, play,
        "SELECT (SELECT count(*) FROM instants),"
        " (SELECT count(*) FROM counters WHERE category = 'test' AND name = 'point'),"
        " (SELECT count(*) FROM async_spans WHERE NOT open AND NOT start_unknown),"
        " (SELECT count(from_span_id) FROM flows),"
        " (SELECT count(*) FROM allocations WHERE kind IN ('alloc', 'free')),"
        " (SELECT count(*) FROM steps WHERE NOT open), (SELECT count(*) FROM errors)",
        format("%d,%d,%d,%d,%d,%d,%d", stored, stored, stored, stored, 2 * stored, stored, stored));
    expect(sql, play, "SELECT total(events) FROM losses", format("%d.0", lost));
    cr_assert_eq(play->totals.lost, lost, "%s", play->fault);
}

static void check_file(const struct play *play)
{
    struct reader reader;
    reader_init(&reader, NULL);
    struct sql *sql = &reader.sql;
    cr_assert_eq(session_file_open(sql, PATH, false), 0, "%s: %s", play->fault,
                 sql->failure.message);
    struct selection everything = SELECT_ALL;
    cr_assert_eq(tables_register(&reader, &everything, NULL), SQLITE_OK);
    expect(sql, play, "PRAGMA integrity_check", "ok");
    expect(sql, play, "PRAGMA journal_mode", "delete");
    expect(sql, play, "SELECT value FROM meta WHERE key = 'state'", "stopped");
    expect(sql, play, "SELECT count(*), min(name), min(end_reason) FROM processes", "1,job,exit");
    check_counts(sql, play);
    reader_release(&reader);
    sql_close(sql);
}

static void fail_each_call(enum call_kind kind, bool lasts)
{
    /* SQLite makes thousands of allocations, and a sanitizer makes each run slow. */
    int stride = IS_SANITIZED && kind == CALL_SQLITE_ALLOCATION ? 13 : 1;
    int failures = 0;
    bool was_reached = true;
    for (int nth = 1; was_reached; nth += stride) {
        struct play play = {.fault = format("call %d fails", nth)};
        failing_calls_arm(kind, nth, lasts);
        write_series(&play);
        was_reached = failing_calls_disarm();
        cr_assert(was_reached || play.failures == 0);
        if (play.is_created)
            check_file(&play);
        else
            cr_assert_neq(access(PATH, F_OK), 0, "%s: a half-made file is left", play.fault);
        session_file_remove(PATH);
        failures += play.failures;
    }
    cr_assert_gt(failures, 20);
}

Test(writer_fault, any_one_write_may_fail)
{
    fail_each_call(CALL_WRITE, false);
}

Test(writer_fault, writes_may_fail_from_any_one_on, SLOW)
{
    fail_each_call(CALL_WRITE, true);
}

Test(writer_fault, any_one_allocation_may_fail)
{
    fail_each_call(CALL_OWN_ALLOCATION, false);
}

Test(writer_fault, allocations_may_fail_from_any_one_on, SLOW)
{
    fail_each_call(CALL_OWN_ALLOCATION, true);
}

Test(writer_fault, any_one_of_sqlite_s_allocations_may_fail, SLOW)
{
    fail_each_call(CALL_SQLITE_ALLOCATION, false);
}
