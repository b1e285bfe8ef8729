#include "client/formats/import/tally.h"

#include "client/profctl/cli/messages.h"
#include "common/text.h"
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

static const char *const skips[SKIP_COUNT][2] = {
    [SKIP_CUT] = {"import_cut",
                  "the file ends in the middle of its data, or its compressed data is damaged"},
    [SKIP_UNREADABLE] = {"import_unreadable", "text was neither an event nor beyond doubt"},
    [SKIP_PHASE] = {"import_phase", "an event had no phase, or one that is no span, instant, "
                                    "counter or flow"},
    [SKIP_TIME] = {"import_time", "a time was missing, no number or out of range"},
    [SKIP_COUNTER] = {"import_counter", "a counter's value was no number"},
    [SKIP_LAUNCH] = {"import_launch", "GPU work was kept without its launch, as several processes "
                                      "used its correlation; import each rank's own file"},
    [SKIP_UNMATCHED_END] = {"unmatched_end", "an end had no begin"},
    [SKIP_TOO_MANY_OPEN] = {"too_many_open", "too many spans were open, or too many threads"},
    [SKIP_ARGUMENTS] = {"arguments", "an argument was past the 64 that an event can have"},
};

const char *skip_reason(enum skip skip)
{
    return skips[skip][0];
}

void tally_report(const struct tally *tally, const char *file)
{
    for (size_t index = 0; index < REPAIR_COUNT; index++) {
        if (tally->repairs[index] > 0)
            say("%s: repaired %s: %s", file, format_count(tally->repairs[index]).text,
                repairs[index]);
    }
    for (size_t index = 0; index < SKIP_COUNT; index++) {
        if (tally->skips[index] > 0)
            say("%s: skipped %s (%s): %s", file, format_count(tally->skips[index]).text,
                skips[index][0], skips[index][1]);
    }
}
