/*
 * Aligns the clocks. The ranks of a collective end it at nearly the same moment, so the median
 * difference of their ends is the estimate. No rank ends it before all have begun it, and that
 * bounds the offset from both sides whatever the network does; the uncertainty is the distance to
 * the further bound.
 *
 * Clocks are placed one by one against those that have been, so hosts need share no group with the
 * reference. What is placed is widened by its own uncertainty.
 */
#include "client/analysis/merge/merge_parts.h"

#include "client/analysis/merge/sync_points.h"
#include "common/percentile.h"

/* Clocks drift, so the window's own collectives are tried first. */
#define WINDOW_MARGIN (10 * SECOND)

enum {
    POINTS_OF_ONE_GROUP = 64 * 1024, /* in all members together */
};

struct anchor {
    int64_t start;
    int64_t end;
    int64_t uncertainty;
    int64_t rank;
    bool is_repeated;
};

struct alignment {
    struct merge *merge;
    struct sync_points *points; /* each member's, on its wall clock */
    struct hash_map anchors;
    const char *basis;
    struct hash_map jobs; /* that have a reference */
    int64_t *differences;
    size_t capacity;
    bool is_out_of_memory;
};

static void alignment_free(struct alignment *alignment)
{
    for (size_t index = 0; alignment->points && index < alignment->merge->members.count; index++)
        free(alignment->points[index].items);
    free(alignment->points);
    free(alignment->differences);
    hash_map_free(&alignment->anchors);
    hash_map_free(&alignment->jobs);
}

static struct map_key key_of(const struct sync_point *point)
{
    return MAP_KEY(point->key, point->job);
}

/* Goes through the points of one clock's members. Start it with the clock alone. */
struct walk {
    size_t clock;
    size_t member;
    size_t next;
};

static const struct sync_point *walk_next(const struct alignment *alignment, struct walk *walk)
{
    const struct merge *merge = alignment->merge;
    for (; walk->member < merge->members.count; walk->member++, walk->next = 0) {
        const struct sync_points *own = &alignment->points[walk->member];
        if (merge->sources[walk->member].clock == walk->clock && walk->next < own->count)
            return &own->items[walk->next++];
    }
    return NULL;
}

static void add_anchors(struct alignment *alignment, size_t index)
{
    const struct host_clock *clock = &alignment->merge->clocks[index];
    struct walk walk = {index};
    for (const struct sync_point *point; (point = walk_next(alignment, &walk));) {
        struct anchor own = {point->start + clock->correction, point->end + clock->correction,
                             clock->uncertainty, point->rank};
        size_t count = alignment->anchors.count;
        struct anchor *anchor = hash_map_put(&alignment->anchors, key_of(point));
        int64_t slack = anchor ? saturating_add(anchor->uncertainty, own.uncertainty) : 0;
        if (!anchor || !hash_map_put(&alignment->jobs, MAP_KEY(point->job, 0)))
            alignment->is_out_of_memory = true;
        else if (alignment->anchors.count > count)
            *anchor = own;
        else if (own.start - anchor->end > slack || anchor->start - own.end > slack)
            anchor->is_repeated |= anchor->uncertainty == own.uncertainty;
    }
}

/* Bounds that cross mean that the clock drifted, and then it was as far off as either. */
static void estimate(struct host_clock *clock, int64_t *differences, int64_t least, int64_t most)
{
    int64_t median = median_of(differences, clock->matches);
    clock->correction = least <= most ? CLAMP(median, least, most) : median;
    clock->uncertainty = MAX(llabs(saturating_add(clock->correction, -least)),
                             llabs(saturating_add(most, -clock->correction)));
    for (size_t index = 0; index < clock->matches; index++)
        differences[index] = llabs(differences[index] - clock->correction);
    clock->spread = median_of(differences, clock->matches);
    if (least > most)
        clock->uncertainty = MAX(clock->uncertainty, differences[clock->matches - 1]);
}

static bool place(struct alignment *alignment, size_t index)
{
    struct host_clock *clock = &alignment->merge->clocks[index];
    int64_t least = -INT64_MAX;
    int64_t most = INT64_MAX;
    struct walk walk = {index};
    for (const struct sync_point *own; (own = walk_next(alignment, &walk));) {
        const struct anchor *anchor = hash_map_get(&alignment->anchors, key_of(own));
        /* The same rank twice is two runs. */
        if (!anchor || anchor->is_repeated || (anchor->rank == own->rank && own->rank != NO_LABEL))
            continue;
        int64_t difference = anchor->end - own->end;
        if (!ARRAY_PUSH(alignment->differences, alignment->capacity, clock->matches, difference)) {
            alignment->is_out_of_memory = true;
            return false;
        }
        least = MAX(least, saturating_add(anchor->start - own->end, -anchor->uncertainty));
        most = MIN(most, saturating_add(anchor->end - own->start, anchor->uncertainty));
    }
    if (clock->matches == 0)
        return false;
    estimate(clock, alignment->differences, least, most);
    clock->aligned_by = alignment->basis;
    return true;
}

static size_t place_all(struct alignment *alignment)
{
    const struct merge *merge = alignment->merge;
    size_t placed = 0;
    for (size_t before = SIZE_MAX; placed != before;) {
        before = placed;
        for (size_t index = 0; index < merge->clock_count; index++) {
            if (merge->clocks[index].aligned_by || !place(alignment, index))
                continue;
            add_anchors(alignment, index);
            placed++;
        }
    }
    return placed;
}

static void add_all_anchors(struct alignment *alignment)
{
    hash_map_free(&alignment->anchors);
    hash_map_free(&alignment->jobs);
    for (size_t index = 0; index < alignment->merge->clock_count; index++) {
        if (alignment->merge->clocks[index].aligned_by)
            add_anchors(alignment, index);
    }
}

static bool has_only_new_jobs(const struct alignment *alignment, size_t index)
{
    struct walk walk = {index};
    const struct sync_point *own = walk_next(alignment, &walk);
    bool has_any = own != NULL;
    while (own && !hash_map_get(&alignment->jobs, MAP_KEY(own->job, 0)))
        own = walk_next(alignment, &walk);
    return has_any && !own;
}

/* Whether any other could be placed against it. */
static bool try_as_reference(struct alignment *alignment, size_t index)
{
    struct alignment apart = *alignment;
    apart.anchors = HASH_MAP_OF(struct anchor);
    apart.jobs = HASH_MAP_OF(bool);
    struct host_clock *clock = &alignment->merge->clocks[index];
    clock->aligned_by = "reference";
    add_anchors(&apart, index);
    clock->aligned_by = place_all(&apart) > 0 ? clock->aligned_by : NULL;
    hash_map_free(&apart.anchors);
    hash_map_free(&apart.jobs);
    apart.anchors = alignment->anchors;
    apart.jobs = alignment->jobs;
    *alignment = apart;
    return clock->aligned_by;
}

/* Each job has one reference: a clock that was set by hand, or else its first that another matches.
 */
static void match(struct alignment *alignment)
{
    const struct merge *merge = alignment->merge;
    add_all_anchors(alignment);
    place_all(alignment);
    for (size_t index = 0; index < merge->clock_count; index++) {
        if (!merge->clocks[index].aligned_by && has_only_new_jobs(alignment, index) &&
            try_as_reference(alignment, index))
            add_all_anchors(alignment);
    }
}

struct attempt {
    const char *basis;
    void (*sample)(struct sync_points *points, struct reader *reader,
                   const struct selection *selection, size_t most);
    bool keeps_to_window;
};

static int read_member(struct alignment *alignment, size_t index, const struct attempt *attempt,
                       struct time_range range)
{
    struct merge *merge = alignment->merge;
    struct reader *reader = member_open(&merge->members, index);
    struct selection around = {saturating_add(range.from, -WINDOW_MARGIN),
                               saturating_add(range.to, WINDOW_MARGIN)};
    struct sync_points *own = &alignment->points[index];
    attempt->sample(own, reader, &around,
                    CLAMP(POINTS_OF_ONE_GROUP / merge->members.count, 64, 4096));
    reader_shed_memory(reader);
    const struct host_clock *clock = &merge->clocks[merge->sources[index].clock];
    int64_t shift = merge->members.items[index].shift - clock->correction;
    for (struct sync_point *point = own->items; point < own->items + own->count; point++) {
        point->start = saturating_add(point->start, shift);
        point->end = saturating_add(point->end, shift);
        if (point->start < 0 || point->end > CHUNK_MAX_TIME / 2)
            own->count = 0;
    }
    /* Damage that is to be skipped is met again, and counted, when the events are read. */
    if (reader->sql.error && !merge->members.skip)
        return merge_give_up(merge, index, reader->sql.failure.message);
    reader->sql.error = 0;
    return 0;
}

int clocks_align(struct merge *merge)
{
    static const struct attempt attempts[] = {
        {"collectives", sync_points_of_collectives, true},
        {"collectives", sync_points_of_collectives, false},
        {"steps", sync_points_of_steps, true},
        {"steps", sync_points_of_steps, false},
    };
    if (merge->clock_count < 2) {
        NOTICE(merge->notices, "there is nothing to align, as there is one clock");
        return 0;
    }
    struct time_range times = merge_times(merge);
    CLEANUP(alignment_free)
    struct alignment alignment = {merge, calloc(merge->members.count, sizeof *alignment.points),
                                  HASH_MAP_OF(struct anchor), .jobs = HASH_MAP_OF(bool)};
    for (const struct attempt *attempt = attempts;
         alignment.points && attempt < attempts + COUNT_OF(attempts) &&
         clocks_count_aligned(merge) < merge->clock_count;
         attempt++) {
        if (attempt->keeps_to_window && !merge->request->wanted->window.is_given)
            continue;
        for (size_t index = 0; index < merge->members.count; index++) {
            struct time_range range =
                attempt->keeps_to_window ? merge_range_of(merge, index, times) : ALL_TIME;
            alignment.points[index].count = 0;
            if (!merge->sources[index].is_skipped && range.from <= range.to &&
                read_member(&alignment, index, attempt, range) != 0)
                return -EBADMSG;
        }
        alignment.basis = attempt->basis;
        match(&alignment);
        clocks_apply(merge);
    }
    if (!alignment.points || alignment.is_out_of_memory)
        return merge_lacks_memory(merge);
    clocks_report(merge);
    return 0;
}
