/* What an import repaired and what it skipped, counted by reason. */
#pragma once

#include "common/notices.h"
#include "schema/rows/loss_reasons.h"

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

struct import_problems {
    int64_t repairs[REPAIR_COUNT];
    int64_t skips[LOSS_REASON_COUNT];
};

/* The reasons that an import gives, in the order that it tells them. LOSS_REASON_COUNT ends them.
 */
extern const struct skip {
    enum loss_id reason;
    const char *explanation; /* where the usual one speaks of a running job */
} import_skips[];

/* A notice for each count that is not 0. */
void import_problems_report(const struct import_problems *problems, const char *file,
                            struct notices *notices);
