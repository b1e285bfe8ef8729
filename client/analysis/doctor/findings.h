/* Making a finding, and its evidence. */
#pragma once

#include "client/analysis/doctor/doctor.h"
#include "client/analysis/doctor/rows.h"
#include "schema/session/samples.h"

/* Never NULL. The caller fills in the rest. */
struct finding *findings_add(struct findings *findings, const char *kind);

/* Frees those that are withdrawn. */
void findings_drop_withdrawn(struct findings *findings);

/* Gives `where` its function, file and line. */
void finding_set_frame(struct finding *finding, const struct stack_frame *frame);

/* How a number is shown. In JSON each is a plain integer. */
enum unit {
    AS_NULL,
    AS_INTEGER,
    AS_COUNT,
    AS_DURATION,
    AS_SIZE,
    AS_TIME,
};

void finding_add_number(struct finding *finding, const char *key, enum unit unit, int64_t value);

/* NULL and the empty string are both null. */
void finding_add_text(struct finding *finding, const char *key, const char *text);

/* A row's columns under their names, from `first` on. Those before it are for the rule alone. An
 * integer whose name is or ends in `dur` is a duration, `ts` a time, and `bytes` a size. */
void finding_add_columns(struct finding *finding, const struct rows *row, const char *first);

/* The rest of a query's rows, as a list under one key. Give the query a LIMIT. */
void finding_add_list(struct finding *finding, const char *key, struct rows *rows);
