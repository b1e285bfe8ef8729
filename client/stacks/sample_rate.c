#include "client/stacks/sample_rate.h"

#include "common/units.h"
#include "proto/wire/wire_limits.h"

#include <errno.h>
#include <strings.h>

_Static_assert(MAX_SAMPLE_RATE == 1000, "SAMPLE_RATE_FORMS names the limit");

int sample_rate_parse(const char *text, int64_t *period)
{
    const int64_t thousandths = 1000;
    int64_t rate = 0;
    if (strcasecmp(text, "off") != 0 &&
        (parse_rate(text, &rate) < 0 || rate > MAX_SAMPLE_RATE * thousandths))
        return -EINVAL;
    *period = rate > 0 ? SECOND * thousandths / rate / MICROSECOND * MICROSECOND : 0;
    return 0;
}
