/* What every chunk has: the zstd frame, the sections in it, and the strings. */
#include "proto/wire/time_coding.h"
#include "schema/codec/chunk_format.h"

#include <zstd.h>

enum {
    COMPRESSION_LEVEL = 1,
    LONG_MATCH = 7,
    SKIP_IN_REPEATS = 4,
    SKIP_IN_NOISE = 4096,
    LEAST_HASH_BITS = 6,
    LITERALS_BY_HUFFMAN = 1,
};

/* ZSTD_c_literalCompressionMode, by the name under which a shared libzstd has it. */
#define LITERAL_MODE ZSTD_c_experimentalParam5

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

/* Zeros are zstd's own choices. Where it skips, it leaves literals as they are unless told. */
static bool prepare_compressor(struct chunk_codec *codec, int least_match, int skip)
{
    if (!codec->compressor && !(codec->compressor = ZSTD_createCCtx()))
        return false;
    ZSTD_CCtx *zstd = codec->compressor;
    ZSTD_CCtx_reset(zstd, ZSTD_reset_session_and_parameters);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel,
                           codec->level ? codec->level : COMPRESSION_LEVEL);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_minMatch, least_match);
    if (skip > 0 &&
        !ZSTD_isError(ZSTD_CCtx_setParameter(zstd, LITERAL_MODE, LITERALS_BY_HUFFMAN))) {
        ZSTD_CCtx_setParameter(zstd, ZSTD_c_targetLength, skip);
        ZSTD_CCtx_setParameter(zstd, ZSTD_c_hashLog, skip == SKIP_IN_NOISE ? LEAST_HASH_BITS : 0);
    }
    return true;
}

int chunk_compress_frame(struct chunk_codec *codec, enum frame_contents contents,
                         struct buffer *chunk)
{
    struct text plain = buffer_text(&codec->plain);
    if (codec->plain.failed || !buffer_reserve(chunk, ZSTD_compressBound(plain.size)) ||
        !prepare_compressor(codec, LONG_MATCH,
                            contents == FRAME_OF_NOISE ? SKIP_IN_NOISE : SKIP_IN_REPEATS))
        return -ENOMEM;
    size_t size = ZSTD_compress2(codec->compressor, chunk->data + chunk->size,
                                 chunk->capacity - chunk->size, plain.data, plain.size);
    if (ZSTD_isError(size))
        return -ENOMEM;
    chunk->size += size;
    buffer_clear(&codec->plain);
    return 0;
}

int chunk_compress(struct chunk_codec *codec, const struct cuts *cuts, struct buffer *chunk)
{
    if (!prepare_compressor(codec, 0, 0))
        return -ENOMEM;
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

/* Over the limit if the chunk is damaged. */
static size_t plain_size_of(struct text chunk)
{
    size_t total = 0;
    do {
        size_t frame_size = ZSTD_findFrameCompressedSize(chunk.data, chunk.size);
        unsigned long long size = ZSTD_getFrameContentSize(chunk.data, chunk.size);
        if (ZSTD_isError(frame_size) || size > MAX_PLAIN_SIZE)
            return SIZE_MAX;
        total += size;
        chunk = (struct text){chunk.data + frame_size, chunk.size - frame_size};
    } while (chunk.size > 0);
    return total;
}

int chunk_decompress(struct chunk_codec *codec, struct text chunk)
{
    size_t size = plain_size_of(chunk);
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
