#include "schema/span_prediction.h"

enum {
    LEVELS = 1024
};

#define NONE UINT32_MAX

/* The latest span at each depth below `height`, or NONE where a depth was skipped. */
struct nesting {
    uint32_t latest[LEVELS];
    size_t height;
};

struct prediction {
    uint64_t ts;
    uint64_t parent_id;
    uint32_t above;
};

/* Reads only spans before `index`, and of that one only its depth. */
static inline struct prediction predict(struct nesting *nesting, const struct event *spans,
                                        size_t index)
{
    size_t depth = (uint64_t)spans[index].depth % LEVELS;
    bool is_deeper = depth >= nesting->height;
    while (UNLIKELY(nesting->height < depth))
        nesting->latest[nesting->height++] = NONE;
    uint32_t sibling = is_deeper ? NONE : nesting->latest[depth];
    struct prediction prediction = {.above = depth > 0 ? nesting->latest[depth - 1] : NONE};
    if (sibling != NONE) {
        prediction.ts = (uint64_t)spans[sibling].ts + (uint64_t)spans[sibling].dur;
        prediction.parent_id = (uint64_t)spans[sibling].span_id;
    } else if (index > 0) {
        prediction.ts = (uint64_t)spans[index - 1].ts;
        prediction.parent_id = is_deeper ? (uint64_t)spans[index - 1].id : 0;
    }
    nesting->latest[depth] = (uint32_t)index;
    nesting->height = depth + 1;
    return prediction;
}

static inline void add_wrapping(int64_t *field, uint64_t amount)
{
    *field = (int64_t)((uint64_t)*field + amount);
}

void span_prediction_subtract(const struct event *spans, struct span_residual *residuals,
                              size_t count)
{
    struct nesting nesting;
    nesting.height = 0;
    for (size_t index = 0; index < count; index++) {
        struct prediction prediction = predict(&nesting, spans, index);
        residuals[index] =
            (struct span_residual){spans[index].ts, spans[index].span_id, spans[index].child_dur};
        add_wrapping(&residuals[index].ts, -prediction.ts);
        add_wrapping(&residuals[index].span_id, -prediction.parent_id);
        if (prediction.above != NONE && spans[prediction.above].id == spans[index].span_id)
            add_wrapping(&residuals[prediction.above].child_dur, -(uint64_t)spans[index].dur);
    }
}

void span_prediction_add(struct event *spans, size_t count)
{
    struct nesting nesting;
    nesting.height = 0;
    for (size_t index = 0; index < count; index++) {
        struct prediction prediction = predict(&nesting, spans, index);
        add_wrapping(&spans[index].ts, prediction.ts);
        add_wrapping(&spans[index].span_id, prediction.parent_id);
        if (prediction.above != NONE && spans[prediction.above].id == spans[index].span_id)
            add_wrapping(&spans[prediction.above].child_dur, (uint64_t)spans[index].dur);
    }
}
