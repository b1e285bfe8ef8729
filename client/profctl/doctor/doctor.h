/* The examination. Each kind of finding is in the file of its name. */
#pragma once

#include "client/profctl/doctor/findings.h"

enum {
    /* What is usual comes from up to so many steps on each side of a window. That is enough for
     * warm-up to stay below a quarter of them. */
    DOCTOR_STEPS_AROUND = 100
};

/* The view must have its SQL enabled. Failures are left in its reader. */
void doctor_examine(struct view *view, struct findings *findings);

typedef void doctor_check(struct view *view, struct findings *findings);

/* process_checks.c and step_checks.c. Each is ended by NULL. */
extern doctor_check *const process_checks[];
extern doctor_check *const step_checks[];
