/* Which members share a clock, and what is added to each one's times. */
#include "client/analysis/merge/merge_parts.h"

#include "schema/session/session_file.h"

/* A session notes its wall clock again once that has moved by 1 ms. */
#define SAME_CLOCK_WITHIN (2 * MILLISECOND)

enum {
    CLOCKS_TO_LIST = 16
};

/* ---- Offsets that are given ---- */

enum match {
    MATCH_NONE,
    MATCH_HOST,
    MATCH_SESSION,
};

static enum match match_of(const struct source *source, const char *key)
{
    AUTO_BUFFER storage = {0};
    if (strcmp(source->label, key) == 0)
        return MATCH_SESSION;
    if (source->host && strcmp(source->host, key) == 0)
        return MATCH_HOST;
    return strcmp(session_name_of_file(&storage, source->label, ""), key) == 0 ? MATCH_SESSION
                                                                               : MATCH_NONE;
}

static int report_no_such_host(const struct merge *merge, const char *key)
{
    NOTICE(merge->notices,
           "--offset names '%s', which is neither a host nor a session here; there are:", key);
    size_t count = merge->members.count;
    for (size_t index = 0; index < MIN(count, CLOCKS_TO_LIST); index++) {
        const struct source *source = &merge->sources[index];
        NOTICE_MORE(merge->notices, "%s%s%s", source->label, source->host ? ", of " : "",
                    source->host ? source->host : "");
    }
    if (count > CLOCKS_TO_LIST)
        NOTICE_MORE(merge->notices, "and %zu more", count - CLOCKS_TO_LIST);
    return -EINVAL;
}

struct given_offset {
    enum match match;
    int64_t amount;
};

/* One that names a session outranks one that names its host. */
static int take_offset(struct merge *merge, const struct clock_offset *given,
                       struct given_offset *offsets)
{
    AUTO_FREE char *key = strndup(given->name.data, given->name.size);
    if (!key)
        return merge_lacks_memory(merge);
    size_t matches = 0;
    for (size_t index = 0; index < merge->members.count; index++) {
        enum match match = match_of(&merge->sources[index], key);
        matches += match != MATCH_NONE;
        if (match != MATCH_NONE && match == offsets[index].match)
            return FAIL_WITH_NOTICE(merge->notices, -EINVAL,
                                    "--offset is given twice for %s; give it once", key);
        if (match > offsets[index].match)
            offsets[index] = (struct given_offset){match, given->amount};
    }
    return matches > 0 ? 0 : report_no_such_host(merge, key);
}

/* ---- Finding them ---- */

static int64_t wall_less_monotonic(const struct source *source)
{
    return saturating_add(source->clock_offset, source->drift);
}

/* The name alone is not enough: the host may have restarted, or its clock may have been set. */
static bool share_a_clock(const struct source *a, const struct source *b)
{
    int64_t apart = saturating_add(wall_less_monotonic(a), -wall_less_monotonic(b));
    return a->host && text_equal(text_of(a->host), text_of(b->host)) &&
           text_equal(text_of(a->boot_id), text_of(b->boot_id)) && apart < SAME_CLOCK_WITHIN &&
           apart > -SAME_CLOCK_WITHIN;
}

static size_t clock_for(struct merge *merge, size_t index, const struct given_offset *offsets)
{
    const struct given_offset *own = &offsets[index];
    for (size_t clock = 0; clock < merge->clock_count; clock++) {
        size_t first = merge->clocks[clock].first_source;
        if (offsets[first].match == own->match && offsets[first].amount == own->amount &&
            share_a_clock(&merge->sources[first], &merge->sources[index]))
            return clock;
    }
    merge->clocks[merge->clock_count] = (struct host_clock){
        .first_source = index, .correction = own->amount, .aligned_by = own->match ? "hand" : NULL};
    return merge->clock_count++;
}

int clocks_find(struct merge *merge)
{
    size_t count = merge->members.count;
    AUTO_FREE struct given_offset *offsets = calloc(count, sizeof *offsets);
    merge->clocks = calloc(count, sizeof *merge->clocks);
    if (!offsets || !merge->clocks)
        return merge_lacks_memory(merge);
    for (size_t index = 0; index < merge->request->offset_count; index++) {
        int result = take_offset(merge, &merge->request->offsets[index], offsets);
        if (result < 0)
            return result;
    }
    for (size_t index = 0; index < count; index++) {
        if (!merge->sources[index].is_skipped)
            merge->sources[index].clock = clock_for(merge, index, offsets);
    }
    clocks_apply(merge);
    return 0;
}

/* Members that share a clock keep their distance to the nanosecond. */
void clocks_apply(struct merge *merge)
{
    for (size_t index = 0; index < merge->members.count; index++) {
        const struct source *source = &merge->sources[index];
        const struct host_clock *clock = &merge->clocks[source->clock];
        if (!source->is_skipped)
            merge->members.items[index].shift =
                wall_less_monotonic(&merge->sources[clock->first_source]) - source->clock_offset +
                clock->correction;
    }
}

size_t clocks_count_aligned(const struct merge *merge)
{
    size_t count = 0;
    for (size_t index = 0; index < merge->clock_count; index++)
        count += merge->clocks[index].aligned_by != NULL;
    return count;
}

/* ---- Saying what the alignment found ---- */

static void report_clock(const struct merge *merge, const struct host_clock *clock)
{
    const struct source *source = &merge->sources[clock->first_source];
    AUTO_BUFFER name = {0};
    buffer_printf(&name, source->host ? "%s (%s)" : "%s",
                  source->host ? source->host : source->label, source->label);
    const char *sign = clock->correction < 0 ? "-" : "+";
    struct short_text amount = format_duration(llabs(clock->correction));
    if (!clock->aligned_by)
        NOTICE_MORE(
            merge->notices,
            "%s: not aligned, as no other host has its job's collectives or steps; --offset "
            "sets it by hand",
            buffer_string(&name));
    else if (strcmp(clock->aligned_by, "reference") == 0)
        NOTICE_MORE(merge->notices, "%s: the reference", buffer_string(&name));
    else if (strcmp(clock->aligned_by, "hand") == 0)
        NOTICE_MORE(merge->notices, "%s: offset %s%s, set by hand", buffer_string(&name), sign,
                    amount.text);
    else
        NOTICE_MORE(
            merge->notices,
            "%s: offset %s%s, uncertainty %s, from %zu %s; half of their ends agree within %s",
            buffer_string(&name), sign, amount.text, format_duration(clock->uncertainty).text,
            clock->matches, clock->aligned_by, format_duration(clock->spread).text);
}

/* Those that were not aligned, and then the furthest off. */
static int compare_by_interest(const void *first, const void *second)
{
    const struct host_clock *a = first;
    const struct host_clock *b = second;
    if (!a->aligned_by != !b->aligned_by)
        return a->aligned_by ? 1 : -1;
    return COMPARE(llabs(b->correction), llabs(a->correction));
}

void clocks_report(const struct merge *merge)
{
    size_t count = merge->clock_count;
    AUTO_FREE struct host_clock *clocks = calloc(count, sizeof *clocks);
    if (!clocks)
        return;
    memcpy(clocks, merge->clocks, count * sizeof *clocks);
    if (count > CLOCKS_TO_LIST)
        ARRAY_SORT(clocks, count, compare_by_interest);
    NOTICE(merge->notices, "aligned %zu of %zu clocks; each offset is added to its host's times:",
           clocks_count_aligned(merge), count);
    for (size_t index = 0; index < MIN(count, CLOCKS_TO_LIST); index++)
        report_clock(merge, &clocks[index]);
    if (count > CLOCKS_TO_LIST)
        NOTICE_MORE(merge->notices,
                    "and %zu more: see the `sessions` table, or a trace's `profd.sessions`",
                    count - CLOCKS_TO_LIST);
}
