/* What the formats of a profile share: the window's stack samples, summed. */
#pragma once

#include "client/formats/files/export_format.h"

/* Stands for the stack of a thread that is in no Python function. */
#define NO_FRAMES_NAME "(no Python frames)"

typedef void profile_writer(void *context, struct profile *part);

/* Sums the job's samples, and fills in its result. A long window comes in several parts, so that
 * memory stays bounded, and then a stack may be in more than one. */
void profile_export_parts(const struct export_job *job, profile_writer *write_part, void *context);
