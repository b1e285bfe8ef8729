#include "client/analysis/tables/percentile_function.h"

#include "common/buffer.h"
#include "common/percentile.h"

struct group {
    int64_t *values;
    size_t count;
    size_t capacity;
    int percent;
};

static void add_value(sqlite3_context *context, int count, sqlite3_value **arguments)
{
    (void)count;
    struct group *group = sqlite3_aggregate_context(context, sizeof *group);
    if (!group || !ARRAY_RESERVE(group->values, group->capacity, group->count + 1)) {
        sqlite3_result_error_nomem(context);
    } else if (sqlite3_value_type(arguments[0]) != SQLITE_NULL) {
        group->values[group->count++] = sqlite3_value_int64(arguments[0]);
        group->percent = sqlite3_value_int(arguments[1]);
    }
}

static void finish_group(sqlite3_context *context)
{
    struct group *group = sqlite3_aggregate_context(context, 0);
    if (!group)
        return;
    if (group->count > 0)
        sqlite3_result_int64(context, percentile_of(group->values, group->count,
                                                    (unsigned)CLAMP(group->percent, 0, 100)));
    free(group->values);
}

int percentile_function_register(sqlite3 *db)
{
    return sqlite3_create_function(db, "profd_percentile", 2,
                                   SQLITE_UTF8 | SQLITE_DETERMINISTIC | SQLITE_INNOCUOUS, NULL,
                                   NULL, add_value, finish_group);
}
