/* Which processes belong together. `recent` has many jobs, and not all of them have an id. */
#pragma once

#include "client/analysis/doctor/examination.h"

/*
 * Leaves the temporary table doctor_jobs, with a row for each `process_id`:
 *
 * job_key    equal for the processes of a job, its launcher among them
 * parent_id  NULL if the parent is not recorded
 * has_steps
 */
doctor_check jobs_prepare;
