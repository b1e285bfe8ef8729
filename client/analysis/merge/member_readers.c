/* Readers for any number of members, within the limit on descriptors. Stopped ones share one
 * connection, and the others take turns with a few of their own. */
#include "client/analysis/merge/merge_parts.h"

#include "schema/session/session_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DESCRIPTORS_FOR_THE_REST = 64
};

static void disconnect(struct own_connection *connection)
{
    if (connection->member_plus_one != 0)
        reader_close(&connection->reader);
    connection->member_plus_one = 0;
}

void member_readers_close(struct member_readers *readers)
{
    shared_connection_close(&readers->shared);
    for (size_t index = 0; index < COUNT_OF(readers->own); index++)
        disconnect(&readers->own[index]);
}

static bool is_as_listed(const struct source *source, const struct stat *status)
{
    return status->st_dev == source->device && status->st_ino == source->inode;
}

static bool use_shared_connection(struct merge *merge, size_t index)
{
    struct member_readers *readers = &merge->readers;
    struct source *source = &merge->sources[index];
    const char *path = merge->members.items[index].path;
    struct failure ignored;
    if (source->needs_connection ||
        (source->generation == 0 && session_file_identify(path, &ignored) < 0))
        return false;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (file >= 0 && fstat(file, &status) == 0 && is_as_listed(source, &status))
        return shared_connection_load(&readers->shared, file, &source->generation);
    if (file >= 0)
        close(file);
    return false;
}

/* This also finds the words for a file that cannot be read. */
static struct reader *connect_to(struct merge *merge, size_t index)
{
    struct member_readers *readers = &merge->readers;
    struct own_connection *connection = &readers->own[readers->next_own++ % COUNT_OF(readers->own)];
    disconnect(connection);
    connection->member_plus_one = index + 1;
    merge->sources[index].needs_connection = true;
    const char *path = merge->members.items[index].path;
    reader_init(&connection->reader, NULL);
    session_file_open(&connection->reader.sql, path, false);
    struct stat status;
    if (stat(path, &status) == 0 && !is_as_listed(&merge->sources[index], &status))
        sql_fail(&connection->reader.sql, -ESTALE,
                 "it was replaced while it was being read; try again");
    return &connection->reader;
}

struct reader *member_open(struct members *members, size_t index)
{
    struct merge *merge = (struct merge *)members;
    struct member_readers *readers = &merge->readers;
    if (readers->shared_member_plus_one == index + 1)
        return &readers->shared.reader;
    for (size_t at = 0; at < COUNT_OF(readers->own); at++) {
        if (readers->own[at].member_plus_one == index + 1)
            return &readers->own[at].reader;
    }
    if (!use_shared_connection(merge, index))
        return connect_to(merge, index);
    readers->shared_member_plus_one = index + 1;
    return &readers->shared.reader;
}

void member_take_lease(struct merge *merge, size_t index)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct lease *lease = &merge->sources[index].lease;
    if (merge->readers.lease_count + DESCRIPTORS_FOR_THE_REST < limit.rlim_cur)
        lease_take_for_reading(lease, merge->members.items[index].path);
    merge->readers.lease_count += lease->file_plus_one > 0;
}

int merge_give_up(struct merge *merge, size_t index, const char *reason)
{
    const char *path = merge->members.items[index].path;
    if (!merge->members.skip)
        return FAIL_WITH_NOTICE(merge->notices, -EBADMSG, "cannot read %s: %s", path, reason);
    NOTICE(merge->notices, "skipping %s: %s", path, reason);
    merge->sources[index].is_skipped = true;
    return 0;
}
