#include "tests/support/failing_calls.h"

#include "tests/support/sandbox.h"

#include <errno.h>
#include <sqlite3.h>

static struct {
    enum call_kind kind;
    int calls_left; /* 0 once the Nth was made, or if none is to fail */
    bool lasts;
    bool is_failing;
} fault;

static bool must_fail(enum call_kind kind)
{
    if (kind != fault.kind || fault.calls_left == 0)
        return kind == fault.kind && fault.is_failing;
    if (--fault.calls_left > 0)
        return false;
    fault.is_failing = fault.lasts;
    return true;
}

void failing_calls_arm(enum call_kind kind, int nth, bool lasts)
{
    fault.kind = kind;
    fault.calls_left = nth;
    fault.lasts = lasts;
}

void failing_calls_mend(void)
{
    fault.is_failing = false;
}

bool failing_calls_disarm(void)
{
    bool was_made = fault.calls_left == 0;
    fault.calls_left = 0;
    fault.is_failing = false;
    return was_made;
}

/* ---- Allocations; tests/tests.mk has the linker send the runner's own here ---- */

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__real_reallocarray(void *block, size_t count, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *block, size_t size);
void *__wrap_reallocarray(void *block, size_t count, size_t size);

static void *no_memory(void)
{
    errno = ENOMEM;
    return NULL;
}

void *__wrap_malloc(size_t size)
{
    return must_fail(CALL_OWN_ALLOCATION) ? no_memory() : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return must_fail(CALL_OWN_ALLOCATION) ? no_memory() : __real_calloc(count, size);
}

void *__wrap_realloc(void *block, size_t size)
{
    return must_fail(CALL_OWN_ALLOCATION) ? no_memory() : __real_realloc(block, size);
}

void *__wrap_reallocarray(void *block, size_t count, size_t size)
{
    return must_fail(CALL_OWN_ALLOCATION) ? no_memory() : __real_reallocarray(block, count, size);
}

static sqlite3_mem_methods real_memory;

static void *allocate(int size)
{
    return must_fail(CALL_SQLITE_ALLOCATION) ? NULL : real_memory.xMalloc(size);
}

static void *reallocate(void *block, int size)
{
    return must_fail(CALL_SQLITE_ALLOCATION) ? NULL : real_memory.xRealloc(block, size);
}

/* ---- Writes ---- */

static sqlite3_vfs *real_vfs;

/* A database and its log have different methods. */
static struct file_methods {
    sqlite3_io_methods failing;
    const sqlite3_io_methods *real;
} file_methods[4];

/* They are noted after the real file, as profd puts methods of its own in front of these. */
static const sqlite3_io_methods **place_of_real_methods(sqlite3_file *file)
{
    return (const sqlite3_io_methods **)((char *)file + real_vfs->szOsFile);
}

static const sqlite3_io_methods *real_methods_of(sqlite3_file *file)
{
    return *place_of_real_methods(file);
}

static int write_part(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset)
{
    bool fails = must_fail(CALL_WRITE);
    /* A disk that fills takes a part of the last write. */
    int result = real_methods_of(file)->xWrite(file, data, fails ? size / 2 : size, offset);
    return fails ? SQLITE_FULL : result;
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 size)
{
    return must_fail(CALL_WRITE) ? SQLITE_IOERR_TRUNCATE
                                 : real_methods_of(file)->xTruncate(file, size);
}

static int sync_file(sqlite3_file *file, int flags)
{
    (void)file;
    (void)flags;
    return must_fail(CALL_WRITE) ? SQLITE_IOERR_FSYNC : SQLITE_OK;
}

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags,
                     int *actual_flags)
{
    (void)vfs;
    int result = real_vfs->xOpen(real_vfs, name, file, flags, actual_flags);
    if (result != SQLITE_OK)
        return result;
    struct file_methods *methods = file_methods;
    while (methods->real && methods->real != file->pMethods)
        REQUIRE(++methods < file_methods + COUNT_OF(file_methods));
    *methods = (struct file_methods){*file->pMethods, file->pMethods};
    methods->failing.xWrite = write_part;
    methods->failing.xTruncate = truncate_file;
    methods->failing.xSync = sync_file;
    *place_of_real_methods(file) = file->pMethods;
    file->pMethods = &methods->failing;
    return SQLITE_OK;
}

void failing_calls_install(void)
{
    cr_assert_eq(sqlite3_config(SQLITE_CONFIG_GETMALLOC, &real_memory), SQLITE_OK);
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    sqlite3_mem_methods memory = real_memory;
    memory.xMalloc = allocate;
    memory.xRealloc = reallocate;
    cr_assert_eq(sqlite3_config(SQLITE_CONFIG_MALLOC, &memory), SQLITE_OK);

    static sqlite3_vfs vfs;
    real_vfs = sqlite3_vfs_find(NULL);
    vfs = *real_vfs;
    vfs.zName = "failing";
    vfs.szOsFile += sizeof(void *);
    vfs.xOpen = open_file;
    cr_assert_eq(sqlite3_vfs_register(&vfs, true), SQLITE_OK);
}
