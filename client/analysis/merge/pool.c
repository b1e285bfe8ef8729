/* Readers for any number of members, within the limit on descriptors. Stopped ones share the
 * turntable, and the others pass through a few connections. */
#include "client/analysis/merge/merge.h"

#include "schema/session/session_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DESCRIPTORS_FOR_THE_REST = 64
};

void pool_init(struct gathering *gathering)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    gathering->pool.leases_left =
        MAX(limit.rlim_cur, DESCRIPTORS_FOR_THE_REST) - DESCRIPTORS_FOR_THE_REST;
    gathering->members.open = pool_open;
}

static void leave_place(struct pool_place *place)
{
    if (place->member_plus_one != 0)
        catalog_close(&place->reader);
    place->member_plus_one = 0;
}

void pool_close(struct pool *pool)
{
    turntable_close(&pool->turntable);
    for (size_t index = 0; index < COUNT_OF(pool->places); index++)
        leave_place(&pool->places[index]);
}

static bool is_as_listed(const struct source *source, const struct stat *status)
{
    return status->st_dev == source->device && status->st_ino == source->inode;
}

static bool put_on_turntable(struct gathering *gathering, size_t index)
{
    struct pool *pool = &gathering->pool;
    struct source *source = &gathering->sources[index];
    const char *path = gathering->members.items[index].path;
    struct failure ignored;
    if (source->needs_connection ||
        (source->generation == 0 && session_file_identify(path, &ignored) < 0))
        return false;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (file >= 0 && fstat(file, &status) == 0 && is_as_listed(source, &status))
        return turntable_load(&pool->turntable, file, &source->generation);
    if (file >= 0)
        close(file);
    return false;
}

/* This also finds the words for a file that cannot be read. */
static struct reader *connect_to(struct gathering *gathering, size_t index)
{
    struct pool *pool = &gathering->pool;
    struct pool_place *place = &pool->places[pool->next_place++ % COUNT_OF(pool->places)];
    leave_place(place);
    place->member_plus_one = index + 1;
    gathering->sources[index].needs_connection = true;
    const char *path = gathering->members.items[index].path;
    reader_init(&place->reader, NULL);
    session_file_open(&place->reader.sql, path, false);
    struct stat status;
    if (stat(path, &status) == 0 && !is_as_listed(&gathering->sources[index], &status))
        sql_fail(&place->reader.sql, -ESTALE, "it was replaced while it was being read; try again");
    return &place->reader;
}

struct reader *pool_open(struct members *members, size_t index)
{
    struct gathering *gathering = (struct gathering *)members;
    struct pool *pool = &gathering->pool;
    if (pool->on_turntable_plus_one == index + 1)
        return &pool->turntable.reader;
    for (size_t at = 0; at < COUNT_OF(pool->places); at++) {
        if (pool->places[at].member_plus_one == index + 1)
            return &pool->places[at].reader;
    }
    if (!put_on_turntable(gathering, index))
        return connect_to(gathering, index);
    pool->on_turntable_plus_one = index + 1;
    return &pool->turntable.reader;
}

void pool_take_lease(struct gathering *gathering, size_t index)
{
    struct lease *lease = &gathering->sources[index].lease;
    if (gathering->pool.leases_left > 0)
        lease_take_for_reading(lease, gathering->members.items[index].path);
    gathering->pool.leases_left -= lease->file_plus_one > 0;
}
