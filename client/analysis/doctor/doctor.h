/* The examination. Each kind of finding is in the file of its name. */
#pragma once

#include "client/analysis/doctor/findings.h"
#include "common/clock.h"

enum {
    /* What is usual comes from up to so many steps on each side of a window. That is enough for
     * warm-up to stay below a quarter of them. */
    DOCTOR_STEPS_AROUND = 100
};

/* A process that failed may have hung up to so long before its end. */
#define DOCTOR_LONGEST_DYING (16 * SECOND)

/* A process that is not frozen reports every second. */
#define DOCTOR_SILENCE (3 * SECOND)

/* What a view of many sessions must hold beyond its window to be examined. */
#define DOCTOR_MARGINS                                                                             \
    {                                                                                              \
        .steps_around = DOCTOR_STEPS_AROUND, .running_before = DOCTOR_LONGEST_DYING                \
    }

/* The view must have its SQL enabled. Failures are left in its reader. */
void doctor_examine(struct view *view, struct findings *findings);

typedef void doctor_check(struct view *view, struct findings *findings);

/* process_checks.c and step_checks.c. Each is ended by NULL. */
extern doctor_check *const process_checks[];
extern doctor_check *const step_checks[];
