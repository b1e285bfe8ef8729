/* The parts of profctl that a recording of today's library cannot reach. */
#include "client/analysis/stats/percentiles.h"
#include "client/formats/export/tracks.h"
#include "common/percentile.h"

#include <criterion/criterion.h>

Test(percentiles, are_by_nearest_rank)
{
    cr_assert_eq(median_of((int64_t[]){4, 1, 3, 2}, 4), 2);
    cr_assert_eq(median_of((int64_t[]){5, 4, 1, 3, 2}, 5), 3);
    cr_assert_eq(percentile_of((int64_t[]){4, 1, 3, 2}, 4, 76), 4);
    cr_assert_eq(percentile_of((int64_t[]){4, 1, 3, 2}, 4, 0), 1);
}

Test(percentiles, are_exact_for_few_values_and_close_for_many)
{
    CLEANUP(percentiles_free) struct percentiles values = {0};
    for (int64_t value = 100; value > 0; value--)
        percentiles_add(&values, value * 1000003, 1);
    cr_assert_eq(percentiles_get(&values, 50), 50 * 1000003);
    cr_assert_eq(percentiles_get(&values, 99), 99 * 1000003);
    for (int64_t value = 101; value <= 100000; value++)
        percentiles_add(&values, value * 1000003, 1);
    for (unsigned percent = 1; percent <= 100; percent++) {
        double exact = 1000003.0 * 1000 * percent;
        cr_assert_float_eq((double)percentiles_get(&values, percent), exact, exact * 0.004);
    }
}

static void note_track_name(void *names, struct track track, struct text name)
{
    (void)track;
    buffer_append(names, name.data, name.size);
}

Test(lanes, overlapping_slices_move_aside_and_nested_ones_do_not)
{
    struct reader reader;
    reader_init(&reader, NULL);
    sqlite3_open(":memory:", &reader.sql.db);
    sql_script(&reader.sql, "CREATE TABLE processes (process_id, pid, name, rank)");
    AUTO_BUFFER names = {0};
    CLEANUP(tracks_free) struct tracks tracks;
    tracks_init(&tracks, &reader, note_track_name, &names);
    CLEANUP(lanes_free) struct lanes lanes = {.name = "track"};
    static const int64_t slices[][3] = {{0, 10, 0}, {2, 10, 0}, {5, 15, 1},
                                        {6, 20, 2}, {7, 8, 0},  {10, 30, 0}};
    for (size_t index = 0; index < COUNT_OF(slices); index++) {
        const struct lane *lane = lanes_place(&lanes, &tracks, slices[index][0], slices[index][1]);
        cr_assert_eq(lane - lanes.items, slices[index][2], "slice %zu", index);
    }
    cr_assert(strstr(buffer_string(&names), "track (3)"));
    sql_close(&reader.sql);
}
