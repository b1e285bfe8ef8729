/* The rules of a complete trace: what the export of a window must hold, given the model. */
#pragma once

#include "tests/e2e/property_lines.h"

struct expectation {
    struct lines lines;
    int64_t counts[MODEL_LONE_OUT]; /* of the events of each kind that are in the trace */
    int64_t samples_left_out;
    int64_t least_flows_left_out;
    int64_t
        most_flows_left_out; /* more, when a lone out is too near an end of the window to tell */
    struct window gap;       /* empty if nothing is missing */
};

/* The caller frees its lines. */
struct expectation expect_trace(const struct model *model, struct window window);

/* An object of {count, total, self, min, max} for each "category/name". */
json_t *expect_statistics(const struct model *model, struct window window);
