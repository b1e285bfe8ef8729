#include "client/formats/export/perfetto/packets.h"

#include "client/formats/files/protobuf.h"

#include <zlib.h>

enum {
    SEQUENCE_ID = 1,
    RUN_SIZE = 256 * KIB,
    MOST_INTERNED_SIZE = 4 * MIB,
    INTERNED_ENTRY_SIZE = 32, /* what a table needs for a string, beside its bytes */
};

static bool start_deflating(struct packets *packets)
{
    if (packets->deflater)
        return deflateReset(packets->deflater) == Z_OK;
    packets->deflater = calloc(1, sizeof *packets->deflater);
    return packets->deflater && deflateInit(packets->deflater, Z_BEST_SPEED) == Z_OK;
}

static bool append_deflated(struct packets *packets, struct buffer *file)
{
    size_t room = compressBound(packets->run.size);
    if (!start_deflating(packets) || !buffer_reserve(file, room))
        return false;
    z_stream *deflater = packets->deflater;
    deflater->next_in = (Bytef *)packets->run.data;
    deflater->avail_in = (uInt)packets->run.size;
    deflater->next_out = (Bytef *)file->data + file->size;
    deflater->avail_out = (uInt)room;
    bool is_whole = deflate(deflater, Z_FINISH) == Z_STREAM_END;
    file->size += room - deflater->avail_out;
    return is_whole;
}

static void write_run(struct packets *packets)
{
    struct buffer *file = &packets->output->pending;
    /* Compressing twice would only cost time. */
    if (packets->output->gzip) {
        buffer_append(file, packets->run.data, packets->run.size);
    } else {
        size_t packet = protobuf_open(file, TRACE_PACKET);
        size_t compressed = protobuf_open(file, PACKET_COMPRESSED_PACKETS);
        file->failed |= !append_deflated(packets, file);
        protobuf_close(file, compressed);
        protobuf_close(file, packet);
    }
    file->failed |= packets->run.failed || packets->newly_interned.failed;
    buffer_clear(&packets->run);
}

static void forget_interned(struct packets *packets)
{
    for (size_t kind = 0; kind < COUNT_OF(packets->interned); kind++)
        string_table_free(&packets->interned[kind]);
    packets->interned_size = 0;
    packets->has_state = false;
}

void packets_open(struct packets *packets, int64_t ts, unsigned content)
{
    struct buffer *run = &packets->run;
    if (run->size >= RUN_SIZE)
        write_run(packets);
    if (packets->interned_size >= MOST_INTERNED_SIZE)
        forget_interned(packets);
    packets->packet_start = protobuf_open(run, TRACE_PACKET);
    protobuf_integer(run, PACKET_TIMESTAMP, ts);
    /* Only these are taken to have another clock. */
    if (content == PACKET_CHROME_EVENTS)
        protobuf_integer(run, PACKET_CLOCK_ID, TRACE_CLOCK_ID);
    protobuf_integer(run, PACKET_SEQUENCE_ID, SEQUENCE_ID);
    protobuf_integer(run, PACKET_SEQUENCE_FLAGS,
                     SEQUENCE_NEEDS_STATE | (packets->has_state ? 0 : SEQUENCE_STATE_CLEARED));
    packets->has_state = true;
    packets->content_start = protobuf_open(run, content);
}

void packets_close(struct packets *packets)
{
    protobuf_close(&packets->run, packets->content_start);
    if (packets->newly_interned.size > 0)
        protobuf_bytes(&packets->run, PACKET_INTERNED_DATA, buffer_text(&packets->newly_interned));
    packets->newly_interned.size = 0;
    protobuf_close(&packets->run, packets->packet_start);
}

int64_t packets_intern(struct packets *packets, unsigned kind, struct text text)
{
    struct string_table *table = &packets->interned[kind];
    size_t known = table->count;
    int index = string_table_intern(table, text);
    packets->run.failed |= index < 0;
    if (table->count > known) {
        size_t entry = protobuf_open(&packets->newly_interned, kind);
        protobuf_integer(&packets->newly_interned, INTERNED_ENTRY_ID, index + 1);
        protobuf_string(&packets->newly_interned, INTERNED_ENTRY_TEXT, text);
        protobuf_close(&packets->newly_interned, entry);
        packets->interned_size += text.size + INTERNED_ENTRY_SIZE;
    }
    return index + 1;
}

void packets_finish(struct packets *packets)
{
    write_run(packets);
    forget_interned(packets);
    if (packets->deflater)
        deflateEnd(packets->deflater);
    free(packets->deflater);
    buffer_free(&packets->newly_interned);
    buffer_free(&packets->run);
}
