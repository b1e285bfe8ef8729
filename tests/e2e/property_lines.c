#include "tests/e2e/property_lines.h"

#include "common/buffer.h"

#include <math.h>

static const char *or_dash(const char *text)
{
    return text ? text : "-";
}

void lines_add(struct lines *lines, struct line line)
{
    AUTO_FREE char *args =
        json_object_size(line.args) ? json_dumps(line.args, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    assert_property(ARRAY_RESERVE(lines->items, lines->capacity, lines->count + 1), "no memory");
    int size = asprintf(
        &lines->items[lines->count++],
        "%s %s, %s to %s, #%06zu ts %" PRId64 " dur %" PRId64 " %s/%s id %" PRIx64 " %s",
        line.phase, line.process, or_dash(line.thread), or_dash(line.end_thread), line.position,
        line.ts, line.dur, line.category, line.name, line.id, or_dash(args));
    assert_property(size >= 0, "no memory");
}

void lines_free(struct lines *lines)
{
    for (size_t index = 0; index < lines->count; index++)
        free(lines->items[index]);
    free(lines->items);
}

static int compare_lines(const void *first, const void *second)
{
    return strcmp(*(char *const *)first, *(char *const *)second);
}

static void sort_lines(struct lines *lines)
{
    if (lines->count > 0)
        qsort(lines->items, lines->count, sizeof *lines->items, compare_lines);
}

static const char *line_at(const struct lines *lines, size_t index)
{
    return index < lines->count ? lines->items[index] : "nothing more";
}

void lines_assert_equal(struct lines *expected, struct lines *actual)
{
    sort_lines(expected);
    sort_lines(actual);
    for (size_t index = 0; index < MAX(expected->count, actual->count); index++)
        assert_property(strcmp(line_at(expected, index), line_at(actual, index)) == 0,
                        "the first difference is\n model: %s\n trace: %s", line_at(expected, index),
                        line_at(actual, index));
}

/* ---- Reading a trace ---- */

struct track {
    int64_t pid;
    int64_t tid; /* 0 for the process itself */
    const char *name;
    const char *label;
    size_t span_count;
};

struct reading {
    const struct model *model;
    struct lines *lines;
    int64_t base;
    struct track tracks[64];
    size_t track_count;
    json_t *first_ends; /* of async spans and flows by id, and null once the other end is found */
};

static const char *string_at(json_t *event, const char *path)
{
    const char *string = json_string_value(json_at(event, path));
    assert_property(string, "no string %s in %s", path, json_text_at(event, ""));
    return string;
}

static int64_t integer_at(json_t *event, const char *path)
{
    return json_integer_value(json_at(event, path));
}

int64_t nanoseconds_at(json_t *event, const char *path)
{
    json_t *value = json_at(event, path);
    double nanoseconds = json_number_value(value) * 1000;
    assert_property(json_is_number(value) && fabs(nanoseconds - round(nanoseconds)) < 0.01,
                    "%s is not whole nanoseconds in %s", path, json_text_at(event, ""));
    return llround(nanoseconds);
}

static void add_track(struct reading *reading, json_t *event)
{
    assert_property(reading->track_count < COUNT_OF(reading->tracks), "too many tracks");
    bool is_process = strcmp(string_at(event, "name"), "process_name") == 0;
    struct track track = {integer_at(event, "pid"), is_process ? 0 : integer_at(event, "tid"),
                          string_at(event, "args.name")};
    bool is_profds_own = strcmp(track.name, "host") == 0 || strcmp(track.name, "steps") == 0 ||
                         strcmp(track.name, "missing") == 0;
    track.label = is_profds_own
                      ? track.name
                      : format("%s %" PRId64, track.name, is_process ? track.pid : track.tid);
    reading->tracks[reading->track_count++] = track;
}

static struct track *track_of(struct reading *reading, json_t *event, int64_t tid)
{
    int64_t pid = integer_at(event, "pid");
    struct track *track = reading->tracks;
    struct track *end = track + reading->track_count;
    while (track < end && (track->pid != pid || track->tid != tid))
        track++;
    assert_property(track < end, "no name for the thread or process of %s",
                    json_text_at(event, ""));
    return track;
}

static struct track *thread_of(struct reading *reading, json_t *event)
{
    return track_of(reading, event, integer_at(event, "tid"));
}

/* What still runs grows between exports, so its length is checked here and then left out. */
static void convert_true_extent(const struct reading *reading, json_t *args)
{
    if (!json_object_get(args, "true_ts"))
        return;
    const struct model *model = reading->model;
    int64_t ts = reading->base + nanoseconds_at(args, "true_ts");
    int64_t dur = nanoseconds_at(args, "true_dur");
    assert_property(ts + dur <= monotonic_now() + model->clock_offset, "%s ends in the future",
                    json_text_at(args, ""));
    json_object_set_new(args, "true_ts", json_integer(ts));
    json_object_set_new(args, "true_dur",
                        ts + dur > model->session.to ? json_string("growing") : json_integer(dur));
}

static struct line line_of(struct reading *reading, json_t *event)
{
    convert_true_extent(reading, json_at(event, "args"));
    return (struct line){.phase = string_at(event, "ph"),
                         .process = track_of(reading, event, 0)->label,
                         .thread = json_at(event, "tid") ? thread_of(reading, event)->label : NULL,
                         .category = string_at(event, "cat"),
                         .name = string_at(event, "name"),
                         .ts = reading->base + nanoseconds_at(event, "ts"),
                         .args = json_at(event, "args")};
}

static void read_slice(struct reading *reading, json_t *event)
{
    struct line line = line_of(reading, event);
    line.dur = nanoseconds_at(event, "dur");
    if (!starts_with(line.category, "profd."))
        line.position = thread_of(reading, event)->span_count++;
    lines_add(reading->lines, line);
}

static const char *pairing_id(json_t *event)
{
    return json_at(event, "id2") ? string_at(event, "id2.local") : json_text_at(event, "id");
}

static void read_first_end(struct reading *reading, json_t *event)
{
    const char *id = pairing_id(event);
    assert_property(!json_object_get(reading->first_ends, id), "the id %s is used twice", id);
    json_object_set(reading->first_ends, id, event);
}

static void read_second_end(struct reading *reading, json_t *event)
{
    const char *id = pairing_id(event);
    json_t *first = json_object_get(reading->first_ends, id);
    assert_property(json_is_object(first), "%s has no start", json_text_at(event, ""));
    struct line line = line_of(reading, first);
    struct line end = line_of(reading, event);
    assert_property(line.process == end.process && strcmp(line.category, end.category) == 0 &&
                        strcmp(line.name, end.name) == 0,
                    "%s does not match its start", json_text_at(event, ""));
    line.end_thread = end.thread;
    line.dur = end.ts - line.ts;
    if (line.phase[0] == 'b')
        line.id = strtoull(id, NULL, 16);
    else
        line.args = end.args;
    lines_add(reading->lines, line);
    json_object_set_new(reading->first_ends, id, json_null());
}

static void read_event(struct reading *reading, json_t *event)
{
    char phase = string_at(event, "ph")[0];
    if (phase == 'M')
        add_track(reading, event);
    else if (phase == 'X')
        read_slice(reading, event);
    else if (phase == 'b' || phase == 's')
        read_first_end(reading, event);
    else if (phase == 'e' || phase == 'f')
        read_second_end(reading, event);
    else
        lines_add(reading->lines, line_of(reading, event));
}

/* A first end without its second is check_trace.py's to find. */
void lines_read_trace(struct lines *lines, json_t *trace, const struct model *model)
{
    struct reading reading = {.model = model,
                              .lines = lines,
                              .base = integer_at(trace, "baseTimeNanoseconds"),
                              .first_ends = json_object()};
    json_t *events = json_at(trace, "traceEvents");
    for (size_t index = 0; index < json_array_size(events); index++)
        read_event(&reading, json_array_get(events, index));
    json_decref(reading.first_ends);
}
