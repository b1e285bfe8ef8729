/* Makes the Nth write or allocation fail within the test's own process. */
#pragma once

#include "common/base.h"

enum call_kind {
    CALL_WRITE,             /* SQLite writes, truncates or syncs a file */
    CALL_OWN_ALLOCATION,    /* profd's code calls malloc or one of its kin */
    CALL_SQLITE_ALLOCATION, /* SQLite does */
};

/* Call it before SQLite is used. From then on a sync does nothing, which keeps runs short. */
void failing_calls_install(void);

/* Counts from 1. If the fault `lasts`, later calls fail too. */
void failing_calls_arm(enum call_kind kind, int nth, bool lasts);

/* Ends a lasting fault that has begun. One that is yet to come stays armed. */
void failing_calls_mend(void);

/* Returns whether the Nth call was made. */
bool failing_calls_disarm(void);
