#include "tests/support/status.h"

#include <limits.h>
#include <sys/stat.h>

json_t *status_of(const char *session)
{
    json_t *rows = json_parse(profctl("status", "--format", "json").output);
    for (size_t index = 0; index < json_array_size(rows); index++) {
        json_t *row = json_array_get(rows, index);
        if (strcmp(json_string_value(json_at(row, "name")), session) == 0)
            return row;
    }
    return NULL;
}

int64_t status_number(const char *session, const char *column)
{
    return json_integer_value(json_at(status_of(session), column));
}

const char *status_error(const char *session)
{
    const char *error = json_string_value(json_at(status_of(session), "error"));
    return error ? error : "";
}

int64_t bytes_on_disk(const char *session)
{
    static const char *const suffixes[] = {"", "-wal", "-shm"};
    int64_t bytes = 0;
    for (size_t index = 0; index < COUNT_OF(suffixes); index++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "sessions/%s.db%s", session, suffixes[index]);
        struct stat status;
        bytes += stat(path, &status) == 0 ? status.st_size : 0;
    }
    return bytes;
}
