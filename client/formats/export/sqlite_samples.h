/* `stack_samples` in a plain export: a view of two tables, so that each stack is stored once. */
#pragma once

#include "client/formats/files/export_format.h"

/* The job's session must have its tables in SQL. Gives the number of samples. */
int64_t sqlite_copy_stack_samples(struct sql *out, const struct export_job *job);
