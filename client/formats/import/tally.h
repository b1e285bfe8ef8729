/* What an import repaired and what it skipped, counted by reason. */
#pragma once

#include "common/base.h"

enum repair {
    REPAIR_OPENING,
    REPAIR_CLOSING,
    REPAIR_JOINED,
    REPAIR_COMMA,
    REPAIR_BYTE_ORDER_MARK,
    REPAIR_BARE_NUMBER,
    REPAIR_ENCODING,
    REPAIR_CONTROL,
    REPAIR_ESCAPES,
    REPAIR_LONG_TEXT,
    REPAIR_NO_END,
    REPAIR_NEGATIVE_TIME,
    REPAIR_COUNT,
};

enum skip {
    SKIP_CUT,
    SKIP_UNREADABLE,
    SKIP_PHASE,
    SKIP_TIME,
    SKIP_COUNTER,
    SKIP_LAUNCH,
    SKIP_UNMATCHED_END,
    SKIP_TOO_MANY_OPEN,
    SKIP_ARGUMENTS,
    SKIP_COUNT,
};

struct tally {
    int64_t repairs[REPAIR_COUNT];
    int64_t skips[SKIP_COUNT];
};

/* As `losses` has it. */
const char *skip_reason(enum skip skip);

/* Says each count that is not 0, on standard error. */
void tally_report(const struct tally *tally, const char *file);
