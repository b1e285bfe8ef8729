/* What PROFD_SAMPLE_RATE and --sample-rate may say. */
#pragma once

#include "common/clock.h"

#define DEFAULT_SAMPLE_PERIOD (50 * MILLISECOND)
#define SAMPLE_RATE_FORMS "a rate from 0 (off) to 1000 a second, such as 20, 0.5 or 100Hz"

/* The period is a whole number of microseconds, or 0 for no sampling. */
int sample_rate_parse(const char *text, int64_t *period);
