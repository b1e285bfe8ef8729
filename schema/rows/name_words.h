/* What the English words of a name say of a function or a span. It is the weakest evidence. */
#pragma once

#include "schema/rows/parts.h"

/* PART_USER_CODE if they say nothing. */
enum part part_by_words(struct text name);

/* It also knows PyTorch's own spans, and phases. An operator is PART_USER_CODE. */
enum part part_of_span(struct text name, struct text category);

struct span_role {
    bool is_known;
    enum part part;
    bool is_phase;
    bool is_operator;
    bool is_frame; /* around a whole step */
    bool synchronises;
};

struct span_role span_role_by_name(struct text name, struct text category);

/* Such as `train_step`. */
bool name_is_training(struct text name);

bool name_is_idle(struct text name);
