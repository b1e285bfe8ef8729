/* A job's id, which a status shows repaired and cut. */
#pragma once

#include <stdbool.h>

enum {
    SHOWN_JOB_SIZE = 256
};

/* Either may be the shown form, since users and `profctl relay` take ids from a status. */
bool job_ids_match(const char *one, const char *other);
