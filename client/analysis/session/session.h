/* What an analysis reads: one session, or many that are merged. */
#pragma once

#include "schema/session/reader.h"

struct session {
    struct reader reader;
    struct session_summary summary;
};
