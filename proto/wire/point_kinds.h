/* What each kind of point, an event of no length, carries in a ring's record and in a batch. */
#pragma once

#include "common/base.h"
#include "proto/profd.pb-c.h"

/* Where a ring's record has the name. */
enum point_name {
    POINT_HAS_NO_NAME,
    POINT_NAME_IN_ID,    /* a handle, or NAME_IS_TEXT with a category and a name as the texts */
    POINT_NAME_IN_VALUE, /* a handle */
    POINT_NAME_IS_POOL,  /* the text, in the category "memory" */
};

/* Who marked a step: the id of the points that move it. */
enum step_source {
    STEP_OF_PROGRAM,
    STEP_INFERRED,
    STEP_OF_FRAMEWORK,
};

/* The value of a STEP_END by which a framework takes back the step that it began. */
enum {
    STEP_IS_WITHDRAWN = 1
};

struct point_traits {
    enum point_name name;
    bool has_message; /* the record's text, and in a batch the string that the value indexes */
    bool moves_step;  /* it begins or ends its process's step */
};

static const struct point_traits point_traits[] = {
    [PROFD__POINT_KIND__INSTANT] = {POINT_NAME_IN_ID},
    [PROFD__POINT_KIND__COUNTER] = {POINT_NAME_IN_ID},
    [PROFD__POINT_KIND__ASYNC_BEGIN] = {POINT_NAME_IN_VALUE},
    [PROFD__POINT_KIND__ASYNC_END] = {POINT_NAME_IN_VALUE},
    [PROFD__POINT_KIND__FLOW_OUT] = {POINT_HAS_NO_NAME},
    [PROFD__POINT_KIND__FLOW_IN] = {POINT_HAS_NO_NAME},
    [PROFD__POINT_KIND__ALLOC] = {POINT_NAME_IS_POOL},
    [PROFD__POINT_KIND__FREE] = {POINT_NAME_IS_POOL},
    [PROFD__POINT_KIND__STEP] = {.moves_step = true},
    [PROFD__POINT_KIND__STEP_END] = {.moves_step = true},
    [PROFD__POINT_KIND__ERROR] = {.has_message = true},
    [PROFD__POINT_KIND__THREAD_CREATE] = {POINT_HAS_NO_NAME},
    [PROFD__POINT_KIND__THREAD_START] = {POINT_NAME_IN_VALUE},
};

#define POINT_KIND_COUNT COUNT_OF(point_traits)
