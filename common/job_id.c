#include "common/job_id.h"

#include "common/utf8.h"

static bool is_shown_as(const char *job, const char *wanted)
{
    char shown[SHOWN_JOB_SIZE];
    utf8_copy_repaired(shown, sizeof shown, text_of(job));
    return strcmp(shown, wanted) == 0;
}

bool job_ids_match(const char *one, const char *other)
{
    return strcmp(one, other) == 0 || is_shown_as(one, other) || is_shown_as(other, one);
}
