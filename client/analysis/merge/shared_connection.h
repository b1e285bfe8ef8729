/*
 * One connection that reads stopped sessions in turn. A connection of its own costs a session a
 * millisecond, nearly all for parsing the schema and compiling statements, and a descriptor. Here
 * the file is exchanged under the connection, and both are kept if the schema is the same to the
 * page.
 *
 * It takes no locks, so it is only for files that nothing writes.
 */
#pragma once

#include "client/analysis/session/session.h"

/* Zeroed memory is ready for use. */
struct shared_connection {
    struct reader reader;
    bool is_connected;
    int file;
    char format[8];       /* of the file's header: the size of its pages, and its kind of journal */
    uint64_t generation;  /* counts the connections */
    struct buffer schema; /* what the statements were compiled for */
};

/* Takes over the descriptor. False for a file in WAL mode, or whose header cannot be read. Any
 * other failure is left in the reader. `generation` is the file's own, and 0 at first: it spares
 * comparing the schema a second time. */
bool shared_connection_load(struct shared_connection *shared, int file, uint64_t *generation);

void shared_connection_close(struct shared_connection *shared);
