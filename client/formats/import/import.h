/* Makes a session from files of Chrome trace JSON. docs/import.md has the rules. */
#pragma once

#include "client/formats/import/problems.h"
#include "schema/sqlite/sql.h"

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

/* ---- Its steps ---- */

struct import;

/* `sql` is an empty database, which is worthless after a failure; failures to write are left in it.
 * Events are sorted in `folder`. NULL if memory ran out. */
struct import *import_begin(struct sql *sql, const char *folder, const struct notices *notices);

/* Give a file without its opening text after the one that it continues. */
int import_file(struct import *import, const char *path, struct import_problems *problems,
                struct failure *failure);

struct import_totals import_finish(struct import *import, const char *name);
void import_free(struct import **address);
