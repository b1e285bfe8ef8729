#include "client/analysis/session/window.h"

#include "common/clock.h"

#include <inttypes.h>
#include <stdio.h>

struct short_text format_ts(int64_t ts)
{
    struct short_text result;
    snprintf(result.text, sizeof result.text, "@%" PRId64 ".%09" PRId64, ts / SECOND, ts % SECOND);
    return result;
}

struct time_range window_times(const struct window *window, struct session *session)
{
    struct reader *reader = &session->reader;
    const struct session_summary *summary = &session->summary;
    int64_t from = reader_resolve_time(reader, summary, window->from);
    int64_t to = reader_resolve_time(reader, summary, window->to);
    if (time_is_left_out(window->from, TIME_AFTER_START))
        from = MIN(summary->first_ts, MAX(to, summary->start_ts));
    if (window->has_middle) {
        from = saturating_add(reader_resolve_time(reader, summary, window->middle),
                              -(window->width / 2));
        to = saturating_add(from, window->width);
    }
    return (struct time_range){from, to};
}

static void note_extent(struct session *session, struct notices *notices)
{
    struct reader *reader = &session->reader;
    const struct session_summary *summary = &session->summary;
    NOTICE_MORE(notices,
                reader->members ? "the %s run for %s, from %s to %s"
                                : "session %s runs for %s, from %s to %s",
                summary->name, format_duration(summary->last_ts - summary->first_ts).text,
                format_time(reader_wall_time_at(reader, summary->first_ts)).text,
                format_time(reader_wall_time_at(reader, summary->last_ts)).text);
}

int window_resolve(const struct window *window, struct session *session,
                   struct selection *selection, struct notices *notices)
{
    const struct session_summary *summary = &session->summary;
    struct time_range range = window_times(window, session);
    if (range.from > range.to && !time_is_left_out(window->from, TIME_AFTER_START) &&
        !time_is_left_out(window->to, TIME_BEFORE_END)) {
        NOTICE(notices, "the window ends %s before it starts; --from must be the earlier time",
               format_duration(saturating_add(range.from, -range.to)).text);
        note_extent(session, notices);
        return -EINVAL;
    }
    if (range.from < summary->start_ts || range.to > summary->last_ts || range.from > range.to) {
        bool is_outside = range.to <= summary->start_ts || range.from >= summary->last_ts;
        NOTICE(notices, "%s",
               is_outside ? "the window is outside the session, so it is empty"
                          : "the window reaches outside the session, and is cut to it");
        note_extent(session, notices);
    }
    selection->from = CLAMP(range.from, summary->start_ts, summary->last_ts);
    selection->to = CLAMP(range.to, selection->from, summary->last_ts);
    if (!window->has_steps)
        return 0;
    int result = window_find_steps(&session->reader, selection, window->first_step,
                                   window->last_step, &range, notices);
    *selection = selection_at(selection, range.from, range.to);
    return result;
}
