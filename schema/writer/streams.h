/* What streams.c offers absent.c. */
#pragma once

#include "schema/writer/state.h"

bool stream_is_in_span(const struct stream_state *stream);
