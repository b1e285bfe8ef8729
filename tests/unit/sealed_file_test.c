#include "schema/session/session_file.h"
#include "schema/sqlite/checksum.h"
#include "schema/sqlite/sealed_file.h"
#include "tests/support/sandbox.h"

#include <errno.h>
#include <zlib.h>

FOLDER_SUITE(sealed_file);

enum {
    PAGE = 4096
};

Test(sealed_file, the_checksum_is_zlib_s_for_any_size)
{
    uint8_t bytes[PAGE + 16];
    unsigned seed = 1;
    for (size_t index = 0; index < sizeof bytes; index++)
        bytes[index] = (uint8_t)rand_r(&seed);
    size_t size = 0;
    while (size <= PAGE && checksum_of(bytes + size % 7, size) == crc32(0, bytes + size % 7, size))
        size++;
    cr_assert_gt(size, PAGE, "it differs for %zu bytes", size);
}

/* With more pages than a cache of the backup's holds. */
static void create_large(struct sql *sql)
{
    cr_assert_eq(session_file_create(sql, "s.db"), 0);
    sql_script(sql, "INSERT INTO readme VALUES ('long', printf('%.*c', 400000, 'x'));"
                    "PRAGMA wal_checkpoint");
}

/* Returns the offset. */
static int64_t damage_the_long_text(const char *path)
{
    size_t size = 0;
    char *bytes = (char *)read_file(path, &size);
    size_t offset = size / 2 / PAGE * PAGE + 100;
    cr_assert_eq(bytes[offset], 'x');
    bytes[offset] = 'y';
    write_file(path, bytes, size);
    return (int64_t)offset;
}

Test(sealed_file, a_backup_of_a_live_session_is_sealed)
{
    CLEANUP(sql_close) struct sql live;
    create_large(&live);
    CLEANUP(sql_close) struct sql copy;
    sql_init(&copy, NULL);
    session_file_connect(&copy, "copy.db", SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
    sql_script(&copy, "PRAGMA cache_size = 10");
    sealed_file_expect_copy(&copy, &live);
    sqlite3_backup *backup = sqlite3_backup_init(copy.db, "main", live.db, "main");
    cr_assert_eq(sqlite3_backup_step(backup, -1), SQLITE_DONE);
    sqlite3_backup_finish(backup);
    sql_close(&copy);
    session_file_open(&copy, "copy.db", false);
    cr_assert_eq(SQL_INT(&copy, 0, "SELECT max(length(text)) FROM readme"), 400000);
    sql_close(&copy);
    damage_the_long_text("copy.db");
    session_file_open(&copy, "copy.db", false);
    SQL_RUN(&copy, "SELECT max(length(text)) FROM readme");
    cr_assert_eq(copy.error, -EBADMSG);
}

Test(sealed_file, a_read_of_part_of_a_page_is_checked)
{
    CLEANUP(sql_close) struct sql sql;
    create_large(&sql);
    sql_close(&sql);
    int64_t offset = damage_the_long_text("s.db");
    session_file_open(&sql, "s.db", false);
    sqlite3_file *file = NULL;
    sqlite3_file_control(sql.db, "main", SQLITE_FCNTL_FILE_POINTER, &file);
    char bytes[4] = "";
    cr_assert_eq(file->pMethods->xRead(file, bytes, 3, offset + PAGE), SQLITE_OK);
    cr_assert_str_eq(bytes, "xxx");
    cr_assert_eq(file->pMethods->xRead(file, bytes, 3, offset + 50), SQLITE_CORRUPT);
}
