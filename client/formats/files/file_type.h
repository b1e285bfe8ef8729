/* What a file's name says that it holds, so that no command writes something else there. */
#pragma once

#include "common/base.h"

enum file_type {
    FILE_CHROME,
    FILE_PERFETTO,
    FILE_SQLITE,
    FILE_HTML,
};

bool file_is_gzipped(const char *path);

/* Of the formats of an export. Chrome JSON, unless the name asks for another. */
enum file_type file_type_for_export(const char *path);

/* Gives an exit status. An extension that is not known passes only if the user chose the type. */
int file_type_check(const char *path, enum file_type type, bool was_chosen);
