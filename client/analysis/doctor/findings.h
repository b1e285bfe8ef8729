/* What `doctor` finds, and `report` shows. docs/doctor.md has each kind's rule. */
#pragma once

#include "client/profctl/cli/table.h"
#include "client/profctl/control/view.h"

#include "client/analysis/doctor/doctor.h"

/* Never NULL. The caller fills in the rest. */
struct finding *findings_add(struct findings *findings, const char *kind);

void finding_add_cell(struct finding *finding, const char *key, struct cell cell);

/* Each column of a row, under its name. An integer whose name is or ends in `dur` is shown as a
 * duration, `ts` as a time, and `bytes` as a size. */
void finding_add_row(struct finding *finding, sqlite3_stmt *row);

/* The same, without the columns before `first`. */
void finding_add_columns(struct finding *finding, sqlite3_stmt *row, int first);

/* The rest of a query's rows, as a list under one key. Give the query a LIMIT. */
void finding_add_rows(struct finding *finding, const char *key, struct sql *sql,
                      sqlite3_stmt *rows);

/* An array of objects. */
void findings_append_json(struct buffer *json, const struct findings *findings,
                          const struct view *view);
