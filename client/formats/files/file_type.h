/* For `report` and `save`, until they call file_name_check, output_create and output_publish. */
#pragma once

#include "client/formats/export/export.h"
#include "client/profctl/cli/messages.h"

#define FILE_SQLITE (&sqlite_format.file)
#define FILE_HTML (&html_file)
#define SAYING(call, ...)                                                                          \
    ({                                                                                             \
        AUTO_NOTICES(said);                                                                        \
        say_notices(&said, call(__VA_ARGS__, &said));                                              \
    })
#define file_type_check(...) SAYING(file_name_check, __VA_ARGS__)
#define output_open(...) SAYING(output_create, __VA_ARGS__)
#define output_commit(...) SAYING(output_publish, __VA_ARGS__)
