/* Makes a session from files of Chrome trace JSON. docs/import.md has the rules. */
#pragma once

#include "common/notices.h"

struct import_totals {
    int64_t events;
    int64_t processes;
    int64_t start_ts;
    int64_t end_ts;
    int64_t size; /* of the file; only import_files knows it */
};

/* Writes a session at `path`, from the files and folders of a list that NULL ends. A file that is
 * there twice is read once. */
int import_files(char *const *inputs, const char *path, struct import_totals *totals,
                 struct notices *notices);
