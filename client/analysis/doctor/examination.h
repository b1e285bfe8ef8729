/* The examination. Each kind of finding is in the file of its name. */
#pragma once

#include "client/analysis/doctor/findings.h"
#include "common/clock.h"

typedef void doctor_check(struct view *view, struct findings *findings);

/* process_checks.c and step_checks.c. Each is ended by NULL. */
extern doctor_check *const process_checks[];
extern doctor_check *const step_checks[];
