/* What every chunk has: the zstd frame, the sections in it, and the strings. */
#include "proto/wire/time_coding.h"
#include "schema/codec/chunk_format.h"

#include <zstd.h>

enum {
    COMPRESSION_LEVEL = 1
};

void chunk_append_section(struct chunk_codec *codec, unsigned tag, enum coding coding,
                          struct text bytes)
{
    varint_append(&codec->plain, tag);
    varint_append(&codec->plain, coding);
    varint_append(&codec->plain, bytes.size);
    buffer_append(&codec->plain, bytes.data, bytes.size);
}

struct text chunk_read_section(struct byte_reader *input, unsigned tag)
{
    bool is_expected = varint_read(input) == tag && varint_read(input) == CODING_PLAIN;
    input->failed |= !is_expected;
    return sized_bytes_read(input);
}

void chunk_append_strings(struct chunk_codec *codec, const struct string_table *strings)
{
    buffer_clear(&codec->section);
    if (!buffer_reserve(&codec->section, strings->count * VARINT_MAX_SIZE + strings->bytes.size)) {
        codec->plain.failed = true;
        return;
    }
    uint8_t *output = (uint8_t *)codec->section.data;
    for (size_t index = 0; index < strings->count; index++) {
        struct text text = string_table_get(strings, index);
        output = mempcpy(varint_write(output, text.size), text.data, text.size);
    }
    chunk_append_section(codec, TAG_STRINGS, CODING_PLAIN,
                         text_between(codec->section.data, output));
}

int chunk_read_strings(struct byte_reader *section, struct string_table *strings)
{
    while (section->at < section->end && !section->failed) {
        size_t expected = strings->count;
        int index = string_table_intern(strings, sized_bytes_read(section));
        if (index != (int)expected)
            return index < 0 ? index : -EBADMSG;
    }
    return 0;
}

int chunk_compress(struct chunk_codec *codec, const struct cuts *cuts, struct buffer *chunk)
{
    if (!codec->compressor) {
        codec->compressor = ZSTD_createCCtx();
        if (!codec->compressor)
            return -ENOMEM;
        ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_checksumFlag, 1);
    }
    ZSTD_CCtx_reset(codec->compressor, ZSTD_reset_session_only);
    ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_compressionLevel,
                           codec->level ? codec->level : COMPRESSION_LEVEL);
    ZSTD_CCtx_setPledgedSrcSize(codec->compressor, codec->plain.size);
    buffer_clear(chunk);
    size_t room = ZSTD_compressBound(codec->plain.size) + cuts->count * ZSTD_compressBound(0);
    if (codec->plain.failed || !buffer_reserve(chunk, room))
        return -ENOMEM;
    ZSTD_inBuffer input = {codec->plain.data, 0, 0};
    ZSTD_outBuffer output = {chunk->data, chunk->capacity, 0};
    for (size_t index = 0; index <= cuts->count; index++) {
        bool is_last = index == cuts->count;
        input.size = is_last ? codec->plain.size : cuts->places[index];
        if (ZSTD_compressStream2(codec->compressor, &output, &input,
                                 is_last ? ZSTD_e_end : ZSTD_e_flush) != 0)
            return -ENOMEM;
    }
    chunk->size = output.pos;
    return 0;
}

int chunk_decompress(struct chunk_codec *codec, struct text chunk)
{
    unsigned long long size = ZSTD_getFrameContentSize(chunk.data, chunk.size);
    if (size > MAX_PLAIN_SIZE)
        return -EBADMSG;
    if (!codec->decompressor)
        codec->decompressor = ZSTD_createDCtx();
    buffer_clear(&codec->plain);
    if (!codec->decompressor || !buffer_reserve(&codec->plain, size + TIME_SLACK))
        return -ENOMEM;
    if (ZSTD_decompressDCtx(codec->decompressor, codec->plain.data, size, chunk.data, chunk.size) !=
        size)
        return -EBADMSG;
    codec->plain.size = size;
    return 0;
}

void chunk_codec_free(struct chunk_codec *codec)
{
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    buffer_free(&codec->plain);
    buffer_free(&codec->section);
    free(codec->unexplained);
    free(codec->last_of_key);
    *codec = (struct chunk_codec){0};
}
