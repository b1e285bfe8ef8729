/* Which job a process counts towards, wherever jobs share something. */
#pragma once

#include "common/string_table.h"

/* Processes without a job are told apart by their names. */
static inline uint64_t job_key(const char *job, const char *process_name)
{
    return job[0] ? (uint64_t)text_hash(text_of(job)) << 32 : text_hash(text_of(process_name));
}
