/* A thread's stack of spans, off the fast path. */
#pragma once

#include "common/utf8.h"
#include "proto/shm/region.h"

void emit_begin(struct slot *slot, uint32_t name);
void emit_begin_text(struct slot *slot, struct cut_text category, struct cut_text name);
void emit_end(struct slot *slot);
