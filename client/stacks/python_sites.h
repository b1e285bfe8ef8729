/* Turns a chain's code objects and instructions into functions, files and lines. */
#pragma once

#include "client/stacks/python_chain.h"
#include "client/stacks/python_reader.h"
#include "common/hash_map.h"
#include "common/string_table.h"

struct python_sites {
    struct python_target *target;
    struct hash_map known;
    struct string_table texts;
    uint64_t text_generation;
    uint64_t check_number;
    struct buffer scratch;
};

void python_sites_start(struct python_sites *sites, struct python_target *target);
void python_sites_free(struct python_sites *sites);

/* Call it between snapshots. It keeps memory bounded, and may start a generation of texts. */
void python_sites_trim(struct python_sites *sites);

/* Fills in up to MAX_STACK_DEPTH frames, outermost first, and gives their number. -EAGAIN means
 * that the code may not be what it was when the chain was read. */
int python_sites_resolve(struct python_sites *sites, const struct python_chain *chain,
                         struct python_frame *frames);

/* Fills in a frame that stands for others. False if memory ran out. */
bool python_sites_stand_in(struct python_sites *sites, const char *name,
                           struct python_frame *frame);
