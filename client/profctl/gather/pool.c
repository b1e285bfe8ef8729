/* Members are read in turn, again and again. So the first to be opened stay open, and the rest pass
 * through a few places; closing the oldest would close each just before its next use. */
#include "client/profctl/gather/gathering.h"

#include "schema/session_file.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DESCRIPTORS_FOR_THE_REST = 64,
    MOST_DESCRIPTORS = 900, /* each stands for about 150 KiB */
    DESCRIPTORS_WHEN_LIVE = 3,
    CACHED_PAGES = 16,
};

void pool_init(struct gathering *gathering)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    gathering->descriptors_left = CLAMP(limit.rlim_cur, DESCRIPTORS_FOR_THE_REST,
                                        DESCRIPTORS_FOR_THE_REST + MOST_DESCRIPTORS) -
                                  DESCRIPTORS_FOR_THE_REST;
    gathering->members.open = pool_open;
}

void pool_close(struct gathering *gathering, size_t index)
{
    struct source *source = &gathering->sources[index];
    if (source->reader)
        catalog_close(source->reader);
    free(source->reader);
    source->reader = NULL;
    gathering->descriptors_left += source->descriptors;
    source->descriptors = 0;
}

static void find_place(struct gathering *gathering, size_t index, size_t descriptors)
{
    if (descriptors <= gathering->descriptors_left) {
        gathering->descriptors_left -= descriptors;
        gathering->sources[index].descriptors = descriptors;
        return;
    }
    size_t *place = &gathering->passing[gathering->next_passing++ % PASSING_READERS];
    if (*place != 0 && *place != index + 1)
        pool_close(gathering, *place - 1);
    *place = index + 1;
}

struct reader *pool_open(struct members *members, size_t index)
{
    struct gathering *gathering = (struct gathering *)members;
    struct source *source = &gathering->sources[index];
    if (source->reader)
        return source->reader;
    struct reader *reader = source->reader = malloc(sizeof *reader);
    if (!reader)
        return NULL;
    reader_init(reader, NULL);
    const char *path = members->items[index].path;
    session_file_open(&reader->sql, path, false);
    sql_set_pragma(&reader->sql, "cache_size", CACHED_PAGES);
    struct stat status;
    if (stat(path, &status) == 0 &&
        (status.st_dev != source->device || status.st_ino != source->inode))
        sql_fail(&reader->sql, -ESTALE, "it was replaced while it was being read; try again");
    AUTO_BUFFER log = {0};
    buffer_printf(&log, "%s-wal", path);
    bool is_live = access(buffer_string(&log), F_OK) == 0;
    find_place(gathering, index, is_live ? DESCRIPTORS_WHEN_LIVE : 1);
    return reader;
}

void pool_take_lease(struct gathering *gathering, size_t index)
{
    if (gathering->descriptors_left == 0)
        return;
    struct lease *lease = &gathering->sources[index].lease;
    lease_take_for_reading(lease, gathering->members.items[index].path);
    gathering->descriptors_left -= lease->file_plus_one > 0;
}
