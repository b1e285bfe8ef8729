/*
 * The container of a Perfetto trace: a run of field 1, each a TracePacket.
 *
 * All packets are on one sequence, which interns names, categories and keys, and starts afresh when
 * they fill their memory. Runs of packets are deflated into one `compressed_packets`, as Perfetto's
 * own service does it.
 */
#pragma once

#include "client/formats/export/perfetto/fields.h"
#include "client/formats/files/output.h"
#include "common/string_table.h"

/* Start it zeroed, but for `output`. A failure is left in the output. */
struct packets {
    struct output *output;
    struct buffer run; /* append the fields of the open packet here */
    size_t packet_start;
    size_t content_start;
    bool has_state;

    struct string_table interned[INTERNED_KEYS + 1];
    size_t interned_size;
    struct buffer newly_interned;
    struct z_stream_s *deflater;
};

/* Opens a packet, and in it the message in the field `content`. */
void packets_open(struct packets *packets, int64_t ts, unsigned content);
void packets_close(struct packets *packets);

/* The id by which the open packet can refer to the text. `kind` is a field of InternedData. */
int64_t packets_intern(struct packets *packets, unsigned kind, struct text text);

/* Writes what is left, and frees. */
void packets_finish(struct packets *packets);
