/* Where a trace puts slices that a recording of today's library cannot have. */
#include "client/formats/export/timeline/tracks.h"

#include <criterion/criterion.h>

static void note_track_name(void *names, struct track track, struct text name)
{
    (void)track;
    buffer_append(names, name.data, name.size);
}

Test(tracks, overlapping_slices_move_aside_and_nested_ones_do_not)
{
    struct reader reader;
    reader_init(&reader, NULL);
    sqlite3_open(":memory:", &reader.sql.db);
    sql_script(&reader.sql, "CREATE TABLE processes (process_id, pid, name, rank)");
    AUTO_BUFFER names = {0};
    CLEANUP(tracks_free) struct tracks tracks;
    tracks_init(&tracks, &reader, note_track_name, &names);
    CLEANUP(track_group_free) struct track_group group = {.name = "track"};
    static const int64_t slices[][3] = {{0, 10, 0},
                                        {2, 10, 0},
                                        {5, 15, 1},
                                        {6, 20, 2},
                                        {7, 8, 0},
                                        {10, 30, 0},
                                        /* More end at one time than are looked at together. */
                                        {11, 20, 0},
                                        {11, 20, 0},
                                        {11, 20, 0},
                                        {11, 20, 0},
                                        {11, 20, 0},
                                        {11, 20, 0},
                                        {11, 20, 0},
                                        {11, 20, 0},
                                        {11, 20, 0},
                                        {20, 31, 1},
                                        {20, 30, 0}};
    for (size_t index = 0; index < COUNT_OF(slices); index++) {
        const struct slice_track *chosen =
            track_group_place(&group, &tracks, slices[index][0], slices[index][1]);
        cr_assert_eq(chosen - group.items, slices[index][2], "slice %zu", index);
    }
    cr_assert(strstr(buffer_string(&names), "track (3)"));
    sql_close(&reader.sql);
}
