/*
 * --align. The ranks of a collective end it at nearly the same moment, so the median difference of
 * their ends is the estimate. No rank ends it before all have begun it, and that bounds the offset
 * from both sides whatever the network does; the uncertainty is the distance to the further bound.
 *
 * Clocks are placed one by one against those that have been, so hosts need share no group with the
 * reference. What is placed is widened by its own uncertainty.
 */
#include "client/analysis/merge/merge.h"

#include "client/analysis/merge/sync_points.h"
#include "client/profctl/cli/messages.h"
#include "common/clock.h"

/* Clocks drift, so the window's own collectives are tried first. */
#define WINDOW_MARGIN (10 * SECOND)

enum {
    SIGHTINGS_OF_ONE_GROUP = 64 * 1024, /* in all members together */
};

struct anchor {
    int64_t start;
    int64_t end;
    int64_t uncertainty;
    int64_t rank;
    bool is_repeated;
};

struct alignment {
    struct gathering *gathering;
    struct sightings *sightings; /* each member's, on its wall clock */
    struct hash_map anchors;
    const char *basis;
    struct hash_map jobs; /* that have a reference */
    int64_t *differences;
    size_t capacity;
    bool is_out_of_memory;
};

static void alignment_free(struct alignment *alignment)
{
    for (size_t index = 0; alignment->sightings && index < alignment->gathering->members.count;
         index++)
        free(alignment->sightings[index].items);
    free(alignment->sightings);
    free(alignment->differences);
    hash_map_free(&alignment->anchors);
    hash_map_free(&alignment->jobs);
}

static struct map_key key_of(const struct sighting *sighting)
{
    return MAP_KEY(sighting->key, sighting->job);
}

/* Goes through the sightings of one clock's members. Start it with the clock alone. */
struct walk {
    size_t clock;
    size_t member;
    size_t next;
};

static const struct sighting *walk_next(const struct alignment *alignment, struct walk *walk)
{
    const struct gathering *gathering = alignment->gathering;
    for (; walk->member < gathering->members.count; walk->member++, walk->next = 0) {
        const struct sightings *own = &alignment->sightings[walk->member];
        if (gathering->sources[walk->member].clock == walk->clock && walk->next < own->count)
            return &own->items[walk->next++];
    }
    return NULL;
}

static void add_anchors(struct alignment *alignment, size_t index)
{
    const struct host_clock *clock = &alignment->gathering->clocks[index];
    struct walk walk = {index};
    for (const struct sighting *sighting; (sighting = walk_next(alignment, &walk));) {
        struct anchor own = {sighting->start + clock->correction, sighting->end + clock->correction,
                             clock->uncertainty, sighting->rank};
        size_t count = alignment->anchors.count;
        struct anchor *anchor = hash_map_put(&alignment->anchors, key_of(sighting));
        int64_t slack = anchor ? saturating_add(anchor->uncertainty, own.uncertainty) : 0;
        if (!anchor || !hash_map_put(&alignment->jobs, MAP_KEY(sighting->job, 0)))
            alignment->is_out_of_memory = true;
        else if (alignment->anchors.count > count)
            *anchor = own;
        else if (own.start - anchor->end > slack || anchor->start - own.end > slack)
            anchor->is_repeated |= anchor->uncertainty == own.uncertainty;
    }
}

static int64_t median_of(int64_t *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_int64);
    return values[count / 2];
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
    struct host_clock *clock = &alignment->gathering->clocks[index];
    int64_t least = -INT64_MAX;
    int64_t most = INT64_MAX;
    struct walk walk = {index};
    for (const struct sighting *own; (own = walk_next(alignment, &walk));) {
        const struct anchor *anchor = hash_map_get(&alignment->anchors, key_of(own));
        /* The same rank twice is two runs. */
        if (!anchor || anchor->is_repeated || (anchor->rank == own->rank && own->rank != NO_LABEL))
            continue;
        if (!ARRAY_RESERVE(alignment->differences, alignment->capacity, clock->matches + 1)) {
            alignment->is_out_of_memory = true;
            return false;
        }
        alignment->differences[clock->matches++] = anchor->end - own->end;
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
    const struct gathering *gathering = alignment->gathering;
    size_t placed = 0;
    for (size_t before = SIZE_MAX; placed != before;) {
        before = placed;
        for (size_t index = 0; index < gathering->clock_count; index++) {
            if (gathering->clocks[index].aligned_by || !place(alignment, index))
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
    for (size_t index = 0; index < alignment->gathering->clock_count; index++) {
        if (alignment->gathering->clocks[index].aligned_by)
            add_anchors(alignment, index);
    }
}

static bool has_only_new_jobs(const struct alignment *alignment, size_t index)
{
    struct walk walk = {index};
    const struct sighting *own = walk_next(alignment, &walk);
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
    struct host_clock *clock = &alignment->gathering->clocks[index];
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
    const struct gathering *gathering = alignment->gathering;
    add_all_anchors(alignment);
    place_all(alignment);
    for (size_t index = 0; index < gathering->clock_count; index++) {
        if (!gathering->clocks[index].aligned_by && has_only_new_jobs(alignment, index) &&
            try_as_reference(alignment, index))
            add_all_anchors(alignment);
    }
}

static bool is_done(const struct gathering *gathering)
{
    for (size_t index = 0; index < gathering->clock_count; index++) {
        if (!gathering->clocks[index].aligned_by)
            return false;
    }
    return true;
}

struct attempt {
    const char *basis;
    void (*sight)(struct sightings *sightings, struct reader *reader, size_t most);
    bool keeps_to_window;
};

static int read_member(struct alignment *alignment, size_t index, const struct attempt *attempt,
                       struct time_range range)
{
    struct gathering *gathering = alignment->gathering;
    struct reader *reader = pool_open(&gathering->members, index);
    reader->selection.from = saturating_add(range.from, -WINDOW_MARGIN);
    reader->selection.to = saturating_add(range.to, WINDOW_MARGIN);
    struct sightings *own = &alignment->sightings[index];
    attempt->sight(own, reader, CLAMP(SIGHTINGS_OF_ONE_GROUP / gathering->members.count, 64, 4096));
    reader_shed_memory(reader);
    const struct host_clock *clock = &gathering->clocks[gathering->sources[index].clock];
    int64_t shift = gathering->members.items[index].shift - clock->correction;
    for (struct sighting *sighting = own->items; sighting < own->items + own->count; sighting++) {
        sighting->start = saturating_add(sighting->start, shift);
        sighting->end = saturating_add(sighting->end, shift);
        if (sighting->start < 0 || sighting->end > CHUNK_MAX_TIME / 2)
            own->count = 0;
    }
    /* Damage that is to be skipped is met again, and counted, when the events are read. */
    if (reader->sql.error && !gathering->members.skip)
        return gathering_give_up(gathering, index, reader->sql.failure.message);
    reader->sql.error = 0;
    return 0;
}

int clocks_align(struct gathering *gathering, const struct window_options *window,
                 struct time_range times)
{
    static const struct attempt attempts[] = {
        {"collectives", sightings_of_collectives, true},
        {"collectives", sightings_of_collectives, false},
        {"steps", sightings_of_steps, true},
        {"steps", sightings_of_steps, false},
    };
    if (gathering->clock_count < 2) {
        say("there is nothing to align, as there is one clock");
        return 0;
    }
    CLEANUP(alignment_free)
    struct alignment alignment = {gathering,
                                  calloc(gathering->members.count, sizeof *alignment.sightings),
                                  HASH_MAP_OF(struct anchor), .jobs = HASH_MAP_OF(bool)};
    for (const struct attempt *attempt = attempts;
         alignment.sightings && attempt < attempts + COUNT_OF(attempts) && !is_done(gathering);
         attempt++) {
        if (attempt->keeps_to_window && !window->is_given)
            continue;
        for (size_t index = 0; index < gathering->members.count; index++) {
            struct time_range range = attempt->keeps_to_window
                                          ? gathering_range_of(gathering, index, window, times)
                                          : ALL_TIME;
            alignment.sightings[index].count = 0;
            if (!gathering->sources[index].is_skipped && range.from <= range.to &&
                read_member(&alignment, index, attempt, range) != 0)
                return EXIT_FAILURE;
        }
        alignment.basis = attempt->basis;
        match(&alignment);
        clocks_apply(gathering);
    }
    if (!alignment.sightings || alignment.is_out_of_memory)
        return SAY_FAILURE("out of memory");
    clocks_report(gathering);
    return 0;
}
