#include "client/formats/import/problems.h"

#include "common/units.h"

static const char *const repairs[REPAIR_COUNT] = {
    [REPAIR_OPENING] = "the opening text was missing",
    [REPAIR_CLOSING] = "the closing text was missing",
    [REPAIR_JOINED] = "another trace followed in the same file",
    [REPAIR_COMMA] = "a comma was missing or too many",
    [REPAIR_BYTE_ORDER_MARK] = "a byte-order mark was dropped",
    [REPAIR_BARE_NUMBER] = "a bare NaN or Infinity was read as a number",
    [REPAIR_ENCODING] = "invalid UTF-8 became U+FFFD",
    [REPAIR_CONTROL] = "a raw control character was kept in its string",
    [REPAIR_ESCAPES] = "an unescaped quote or backslash was kept in its string",
    [REPAIR_LONG_TEXT] = "a string was cut to 64 KiB",
    [REPAIR_NO_END] = "a span had no end, and is marked open",
    [REPAIR_NEGATIVE_TIME] = "times were below zero, so all were moved on by whole seconds",
};

const struct skip import_skips[] = {
    {LOSS_IMPORT_CUT},
    {LOSS_IMPORT_UNREADABLE},
    {LOSS_IMPORT_PHASE},
    {LOSS_IMPORT_TIME},
    {LOSS_IMPORT_COUNTER},
    {LOSS_IMPORT_STACKS},
    {LOSS_IMPORT_LAUNCH},
    {LOSS_UNMATCHED_END},
    {LOSS_TOO_MANY_OPEN, "too many spans were open, or too many threads"},
    {LOSS_ARGUMENTS, "an argument was past the 64 that an event can have"},
    {LOSS_REASON_COUNT},
};

void import_problems_report(const struct import_problems *problems, const char *file,
                            struct notices *notices)
{
    for (size_t index = 0; index < REPAIR_COUNT; index++) {
        if (problems->repairs[index] > 0)
            NOTICE(notices, "%s: repaired %s: %s", file,
                   format_count(problems->repairs[index]).text, repairs[index]);
    }
    for (const struct skip *skip = import_skips; skip->reason != LOSS_REASON_COUNT; skip++) {
        const struct loss_reason *reason = &loss_reasons[skip->reason];
        if (problems->skips[skip->reason] > 0)
            NOTICE(notices, "%s: skipped %s (%s): %s", file,
                   format_count(problems->skips[skip->reason]).text, reason->name,
                   skip->explanation ? skip->explanation : reason->explanation);
    }
}
