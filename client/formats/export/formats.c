/* The formats of an export. --format, its help and completion, the choice by a file's name and the
 * messages about one all come from this list. */
#include "client/formats/export/export.h"

#include <stdio.h>

extern const struct export_format perfetto_format;

/* Where two have the same extension, the earlier one gets it. */
const struct export_format *const export_formats[] = {
    &chrome_format, &perfetto_format, &sqlite_format, &folded_format, &pprof_format, NULL,
};

const char *export_format_names(const char *between, const char *before_last)
{
    static char names[256];
    size_t size = 0;
    for (size_t index = 0; export_formats[index] && size < sizeof names; index++) {
        const char *separator = export_formats[index + 1] ? between : before_last;
        size += (size_t)snprintf(names + size, sizeof names - size, "%s%s",
                                 index > 0 ? separator : "", export_formats[index]->name);
    }
    return names;
}
