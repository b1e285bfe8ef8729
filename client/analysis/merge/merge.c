/* Surveys the members, settles their clocks, and indexes what the window needs of each. */
#include "client/analysis/merge/merge.h"

#include "client/profctl/cli/messages.h"
#include "common/clock.h"
#include "schema/session/session_file.h"

/* Two clocks cannot be read at once, so this much between them means nothing. */
#define READING_ERROR (20 * MICROSECOND)

struct opening {
    struct gathering *gathering;
    const struct arguments *arguments;
    const struct window_options *window;
    const struct process_filter *filter;
    struct reader *reader;
    struct gather gather;
    struct hash_map recorded; /* by a process's identity, the last member that had it */
    size_t doubled;
};

struct recorded {
    size_t member;
    struct time_range range;
};

static void say_skipped(const struct member *member, const char *reason)
{
    say("skipping what cannot be read of %s: %s", member->path, reason);
}

int gathering_give_up(struct gathering *gathering, size_t index, const char *reason)
{
    const struct member *member = &gathering->members.items[index];
    if (!gathering->members.skip) {
        say("cannot read %s: %s", member->path, reason);
        say_more("--skip-unreadable goes on without it");
        return EXIT_FAILURE;
    }
    say("skipping %s: %s", member->path, reason);
    gathering->sources[index].is_skipped = true;
    return 0;
}

void gathering_free(struct gathering *gathering)
{
    for (size_t index = 0; index < gathering->members.count; index++) {
        struct source *source = &gathering->sources[index];
        lease_release(&source->lease);
        free(source->label);
        free(source->host);
        free(source->boot_id);
        member_free(&gathering->members.items[index]);
    }
    pool_close(&gathering->pool);
    free(gathering->members.items);
    free(gathering->sources);
    free(gathering->clocks);
    *gathering = (struct gathering){0};
}

/* ---- The survey ---- */

static char *copy_or_null(sqlite3_stmt *row, int column)
{
    struct text text = sql_column_text(row, column);
    return text.size > 0 ? strdup(text.data) : NULL;
}

static bool is_a_time(int64_t value)
{
    return value > -CHUNK_MAX_TIME / 2 && value < CHUNK_MAX_TIME / 2;
}

/* The wall clock is taken as it was last set, which is the likeliest to be right. */
static void read_clock(struct source *source, struct sql *sql)
{
    SQL_ROWS row = SQL_QUERY(
        sql, "SELECT coalesce((SELECT value FROM meta WHERE key = 'host'), (SELECT min(host) FROM"
             " processes)), (SELECT value FROM meta WHERE key = 'boot_id'),"
             " (SELECT wall_ts - ts FROM wall_clock ORDER BY ts DESC)");
    if (!sql_next(sql, row))
        return;
    source->host = copy_or_null(row, 0);
    source->boot_id = copy_or_null(row, 1);
    int64_t drift = sqlite3_column_int64(row, 2);
    source->drift = drift > READING_ERROR || drift < -READING_ERROR ? drift : 0;
    source->clock_offset = SQL_META(sql, "clock_offset", 0);
    source->is_imported = SQL_META(sql, "imported", 0);
    if (!is_a_time(source->drift) || !is_a_time(source->clock_offset) ||
        !is_a_time(source->session.last_ts))
        sql_fail(sql, -EBADMSG, "its times are out of range; use another copy");
}

static int survey(struct opening *opening, struct daemon_link *link, size_t index)
{
    struct gathering *gathering = opening->gathering;
    struct source *source = &gathering->sources[index];
    struct reader *reader = pool_open(&gathering->members, index);
    struct sql *sql = &reader->sql;
    sql_script(sql, "BEGIN");
    if (SQL_INT(sql, 0, "PRAGMA application_id") == PLAIN_EXPORT_APPLICATION_ID)
        sql_fail(sql, -EINVAL, "it is a plain export; give the session that it was made from");
    reader_summarise(reader, &source->session);
    read_clock(source, sql);
    sql_script(sql, "COMMIT");
    if (!sql->error && strcmp(source->session.state, "stopped") != 0) {
        pool_take_lease(gathering, index);
        source->is_up_to_date =
            catalog_bring_up_to_date(link, opening->arguments, gathering->members.items[index].path,
                                     source->label, reader, &source->session);
    }
    return sql->error ? gathering_give_up(gathering, index, sql->failure.message) : 0;
}

/* Live members end together, at the moment up to which all of them are stored. */
static size_t summarise(struct opening *opening)
{
    const struct gathering *gathering = opening->gathering;
    struct session_summary *whole = &((struct session *)opening->reader)->summary;
    *whole = (struct session_summary){"", "stopped", INT64_MAX, INT64_MAX, 0};
    int64_t live_until = INT64_MAX;
    int64_t furthest_ahead = INT64_MIN;
    size_t count = 0;
    for (size_t index = 0; index < gathering->members.count; index++) {
        const struct source *source = &gathering->sources[index];
        int64_t shift = gathering->members.items[index].shift;
        if (source->is_skipped)
            continue;
        count++;
        whole->start_ts = MIN(whole->start_ts, source->session.start_ts + shift);
        whole->first_ts = MIN(whole->first_ts, source->session.first_ts + shift);
        int64_t correction = gathering->clocks ? gathering->clocks[source->clock].correction : 0;
        if (source->is_up_to_date) {
            live_until = MIN(live_until, source->session.last_ts + shift - correction);
            furthest_ahead = MAX(furthest_ahead, correction);
        } else {
            whole->last_ts = MAX(whole->last_ts, source->session.last_ts + shift);
        }
        if (strcmp(source->session.state, "stopped") != 0)
            snprintf(whole->state, sizeof whole->state, "recording");
    }
    whole->last_ts = MAX(whole->last_ts, live_until < INT64_MAX ? live_until + furthest_ahead : 0);
    whole->last_ts = MAX(whole->last_ts, whole->first_ts);
    snprintf(whole->name, sizeof whole->name, "%zu %s", count,
             plural((int64_t)count, "session", "sessions"));
    return count;
}

/* ---- The window ---- */

static struct time_range typed_times(struct opening *opening)
{
    return opening->window->is_given
               ? window_times(opening->window, (struct session *)opening->reader)
               : ALL_TIME;
}

struct time_range gathering_range_of(struct gathering *gathering, size_t index,
                                     const struct window_options *window, struct time_range times)
{
    int64_t shift = gathering->members.items[index].shift;
    struct time_range own = {saturating_add(times.from, -shift), saturating_add(times.to, -shift)};
    if (!window->has_steps || gathering->sources[index].is_skipped)
        return own;
    struct reader *reader = pool_open(&gathering->members, index);
    SQL_ROWS row = SQL_QUERY(&reader->sql,
                             "SELECT max(min(ts), ?3), min(max(ts + dur), ?4) FROM main.steps"
                             " WHERE step BETWEEN ?1 AND ?2 AND +ts <= ?4 AND ts + dur >= ?3",
                             sql_int(window->first_step), sql_int(window->last_step),
                             sql_int(own.from), sql_int(own.to));
    if (!sql_next(&reader->sql, row) || sqlite3_column_type(row, 0) == SQLITE_NULL)
        return NO_TIME;
    return (struct time_range){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)};
}

static bool is_wanted(struct opening *opening, size_t index)
{
    if (opening->gathering->sources[index].is_skipped || !process_filter_is_given(opening->filter))
        return !opening->gathering->sources[index].is_skipped;
    struct reader *reader = pool_open(&opening->gathering->members, index);
    CLEANUP(hash_map_free) struct hash_map processes = HASH_MAP_OF(bool);
    process_filter_select(opening->filter, reader, &processes);
    return reader->sql.error || processes.count > 0;
}

/* All the time in which any wanted member was in the wanted steps. */
static struct time_range find_steps(struct opening *opening, const bool *wanted,
                                    struct time_range times)
{
    struct gathering *gathering = opening->gathering;
    struct time_range all = NO_TIME;
    for (size_t index = 0; index < gathering->members.count; index++) {
        struct time_range own =
            wanted[index] ? gathering_range_of(gathering, index, opening->window, times) : NO_TIME;
        int64_t shift = gathering->members.items[index].shift;
        if (own.from <= own.to)
            all = (struct time_range){MIN(all.from, saturating_add(own.from, shift)),
                                      MAX(all.to, saturating_add(own.to, shift))};
    }
    return all;
}

static void widen_by_margins(struct gathering *gathering, const bool *wanted,
                             struct gather_request *request)
{
    struct gather_request window = *request;
    for (size_t index = 0; index < gathering->members.count; index++) {
        if (!wanted[index])
            continue;
        window.source = pool_open(&gathering->members, index);
        window.member = &gathering->members.items[index];
        gather_widen(&window, &request->from, &request->to);
    }
}

/* ---- The index ---- */

/* Overlapping sessions of one host each have their own copy of its events. */
static void note_doubled_processes(struct opening *opening, size_t index,
                                   const struct gather_request *request)
{
    struct sql *sql = &request->source->sql;
    int64_t shift = request->member->shift;
    SQL_ROWS rows = SQL_QUERY(
        sql, "SELECT identity, start_ts, last_ts, pid FROM main.processes WHERE identity NOT NULL");
    while (sql_next(sql, rows)) {
        struct time_range own = {
            MAX(MAX(sqlite3_column_int64(rows, 1), request->session->first_ts) + shift,
                request->from),
            MIN(MIN(sqlite3_column_int64(rows, 2), request->session->last_ts) + shift,
                request->to)};
        struct map_key key =
            MAP_KEY(text_hash(sql_column_text(rows, 0)), sqlite3_column_int64(rows, 3));
        struct recorded *earlier = own.from < own.to ? hash_map_put(&opening->recorded, key) : NULL;
        if (!earlier)
            continue;
        if (earlier->range.from < own.to && own.from < earlier->range.to && opening->doubled++ == 0)
            say("%s and %s both recorded pid %lld at the same time, so its events count twice; "
                "give "
                "one session of each process",
                opening->gathering->sources[earlier->member].label, request->label,
                sqlite3_column_int64(rows, 3));
        *earlier = (struct recorded){index, own};
    }
}

static void add_loss(struct opening *opening, int64_t from, int64_t to, const char *reason,
                     int64_t host_id)
{
    if (from < to)
        SQL_RUN(&opening->reader->sql, "INSERT INTO losses VALUES (?, ?, NULL, NULL, ?, ?)",
                sql_int(from), sql_int(to - from), sql_string(reason), sql_int_or_null(host_id));
}

/* A process that ran on outside its own session must not look idle beside the others. */
static void add_unrecorded_time(struct opening *opening, const struct gather_request *request)
{
    struct sql *sql = &request->source->sql;
    const struct session_summary *own = request->session;
    int64_t shift = request->member->shift;
    int64_t earliest = SQL_INT(sql, own->start_ts, "SELECT min(start_ts) FROM main.processes");
    add_loss(
        opening,
        MAX(saturating_add(earliest, shift), ((struct session *)opening->reader)->summary.start_ts),
        own->start_ts + shift, "not_recorded", request->host_id);
    if (strcmp(own->state, "stopped") != 0)
        return;
    int64_t latest = SQL_INT(sql, own->last_ts, "SELECT max(ifnull(end_ts, ?)) FROM main.processes",
                             sql_int(INT64_MAX));
    add_loss(
        opening, own->last_ts + shift,
        MIN(saturating_add(latest, shift), ((struct session *)opening->reader)->summary.last_ts),
        "not_recorded", request->host_id);
}

static int index_member(struct opening *opening, size_t index, struct gather_request request)
{
    struct gathering *gathering = opening->gathering;
    const struct source *source = &gathering->sources[index];
    request.source = pool_open(&gathering->members, index);
    request.member = &gathering->members.items[index];
    request.host_id = members_host_of(&gathering->members, request.member);
    request.label = source->label;
    request.host = source->host;
    request.session = &source->session;
    sql_script(&request.source->sql, "BEGIN");
    gather_add(&opening->gather, &request);
    if (request.source->sql.error)
        return gathering_give_up(gathering, index, request.source->sql.failure.message);
    if (request.depth != GATHER_STEPS) {
        note_doubled_processes(opening, index, &request);
        add_unrecorded_time(opening, &request);
    }
    sql_script(&request.source->sql, "COMMIT");
    reader_shed_memory(request.source);
    return 0;
}

static int index_members(struct opening *opening, enum gather_depth depth, struct margins margins)
{
    struct gathering *gathering = opening->gathering;
    size_t count = gathering->members.count;
    AUTO_FREE bool *wanted = calloc(count, sizeof *wanted);
    if (!wanted)
        return SAY_FAILURE("out of memory");
    bool has_wanted = false;
    for (size_t index = 0; index < count; index++)
        has_wanted |= wanted[index] = is_wanted(opening, index);
    struct time_range times = typed_times(opening);
    struct time_range range =
        opening->window->has_steps ? find_steps(opening, wanted, times) : times;
    struct gather_request request = {
        .depth = depth, .margins = margins, .wants_steps = opening->window->has_steps};
    if (!has_wanted || (opening->window->has_steps && range.from > range.to)) {
        request.depth = GATHER_STEPS;
        range = has_wanted ? times : (struct time_range){INT64_MIN, INT64_MIN};
    }
    /* A window outside the sessions is moved to their edge. */
    request.from = MIN(range.from, ((struct session *)opening->reader)->summary.last_ts);
    request.to =
        MAX(MAX(range.to, request.from), ((struct session *)opening->reader)->summary.start_ts);
    if (request.depth == GATHER_ALL && margins.steps_around > 0 && opening->window->is_given)
        widen_by_margins(gathering, wanted, &request);
    int status = 0;
    for (size_t index = 0; index < count && status == 0 && !opening->reader->sql.error; index++) {
        gathering->members.items[index].offsets = opening->gather.next;
        if (wanted[index] || (!has_wanted && !gathering->sources[index].is_skipped))
            status = index_member(opening, index, request);
        progress_show("gathering", index, count);
    }
    return status;
}

static void describe_member(struct opening *opening, size_t index)
{
    const struct source *source = &opening->gathering->sources[index];
    const struct member *member = &opening->gathering->members.items[index];
    const struct host_clock *clock = &opening->gathering->clocks[source->clock];
    struct sql *sql = &opening->reader->sql;
    if (source->is_skipped) {
        SQL_RUN(sql, "INSERT INTO sessions (session, path, skipped) VALUES (?, ?, 1)",
                sql_string(source->label), sql_string(member->path));
        return;
    }
    SQL_RUN(sql, "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
            sql_string(source->label), sql_string(member->path), sql_string(source->host),
            sql_int(source->session.start_ts + member->shift),
            sql_int(source->session.last_ts + member->shift), sql_int(member->shift),
            sql_int(clock->correction),
            clock->matches > 0 ? sql_int(clock->uncertainty) : sql_null(),
            sql_string(clock->aligned_by));
}

static int describe_whole(struct opening *opening)
{
    struct sql *sql = &opening->reader->sql;
    const struct session_summary *whole = &((struct session *)opening->reader)->summary;
    size_t count = opening->gathering->members.count;
    size_t skipped = 0;
    bool is_all_imported = true;
    for (size_t index = 0; index < count; index++) {
        const struct source *source = &opening->gathering->sources[index];
        skipped += source->is_skipped;
        is_all_imported &= source->is_skipped || source->is_imported;
        describe_member(opening, index);
    }
    if (skipped > 0)
        add_loss(opening, whole->start_ts, whole->last_ts, "unreadable", 0);
    SQL_SET_META(sql, "name", sql_string(whole->name));
    SQL_SET_META(sql, "state", sql_string(whole->state));
    SQL_SET_META(sql, "release", sql_string(PROFD_RELEASE));
    SQL_SET_META(sql, "start_ts", sql_int(whole->start_ts));
    SQL_SET_META(sql, "last_ts", sql_int(whole->last_ts));
    if (is_all_imported)
        SQL_SET_META(sql, "imported", sql_int(1));
    if (whole->first_ts > whole->start_ts)
        SQL_SET_META(sql, "outline_ts", sql_int(whole->first_ts));
    return skipped < count ? 0 : SAY_FAILURE("none of the sessions can be read");
}

static int settle_clocks(struct opening *opening)
{
    if (summarise(opening) == 0)
        return SAY_FAILURE("none of the sessions can be read");
    int status = clocks_find(opening->gathering, opening->arguments);
    summarise(opening);
    if (status == 0 && option_value(opening->arguments, OPTION_ALIGN))
        status = clocks_align(opening->gathering, opening->window, typed_times(opening));
    if (status == 0 && summarise(opening) == 0)
        return SAY_FAILURE("none of the sessions can be read");
    if (status == 0 && ((struct session *)opening->reader)->summary.start_ts < 0)
        return SAY_FAILURE("the offsets move a session to before 1970; move the others forward");
    return status;
}

int gathering_open(struct gathering *gathering, struct daemon_link *link,
                   const struct arguments *arguments, const struct window_options *window,
                   const struct process_filter *filter, struct gathering_needs needs,
                   struct reader *reader)
{
    struct opening opening = {gathering,
                              arguments,
                              window,
                              filter,
                              reader,
                              .gather = {&reader->sql},
                              .recorded = HASH_MAP_OF(struct recorded)};
    enum gather_depth depth = needs.is_for_trace ? GATHER_FOR_TRACE : GATHER_ALL;
    pool_init(gathering);
    gathering->members.skip = option_value(arguments, OPTION_SKIP_UNREADABLE) ? say_skipped : NULL;
    /* Without a name, it is in memory until it outgrows its cache, and then in TMPDIR. */
    if (sqlite3_open_v2("", &reader->sql.db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) !=
        SQLITE_OK)
        sql_note_error(&reader->sql);
    gather_begin(&opening.gather);
    int status = 0;
    for (size_t index = 0; index < gathering->members.count && status == 0; index++) {
        status = survey(&opening, link, index);
        progress_show("opening", index, gathering->members.count);
    }
    if (status == 0)
        status = settle_clocks(&opening);
    if (status == 0)
        status = index_members(&opening, depth, needs.margins);
    if (status == 0)
        status = describe_whole(&opening);
    gather_finish(&opening.gather, depth);
    gather_free(&opening.gather);
    hash_map_free(&opening.recorded);
    reader->members = &gathering->members;
    if (status == 0 && reader->sql.error)
        return SAY_FAILURE("cannot index the sessions: %s; give TMPDIR a folder with room, or ask "
                           "for a shorter window",
                           reader->sql.failure.message);
    return status;
}
