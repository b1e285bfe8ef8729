#include "client/formats/import/input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#define BLOCK_SIZE (256 * KIB)

static size_t read_file(struct input *input, char *place, size_t room)
{
    ssize_t size = input->error ? 0 : read(input->file, place, room);
    while (size < 0 && errno == EINTR)
        size = read(input->file, place, room);
    if (size < 0)
        input->error = -errno;
    input->file_position += (uint64_t)MAX(size, 0);
    if (input->notices)
        notices_progress(input->notices, "reading", input->file_position, input->file_size);
    return (size_t)MAX(size, 0);
}

/* What has been read of the file and not used; empty at its end. */
static struct text packed_bytes(struct input *input)
{
    struct buffer *packed = &input->packed;
    if (input->packed_used == packed->size) {
        packed->size = read_file(input, packed->data, BLOCK_SIZE);
        input->packed_used = 0;
    }
    return (struct text){packed->data + input->packed_used, packed->size - input->packed_used};
}

/* Both give the bytes made, or -1 at damage. A file may have several members or frames. */
static ssize_t inflate_some(struct input *input, struct text packed, char *place, size_t room)
{
    z_stream *stream = input->gzip;
    stream->next_in = (Bytef *)packed.data;
    stream->avail_in = (uInt)packed.size;
    stream->next_out = (Bytef *)place;
    stream->avail_out = (uInt)room;
    int code = inflate(stream, Z_NO_FLUSH);
    input->packed_used += packed.size - stream->avail_in;
    size_t made = room - stream->avail_out;
    input->is_between_frames = code == Z_STREAM_END;
    if (code == Z_STREAM_END)
        inflateReset(stream);
    return code == Z_OK || code == Z_STREAM_END || made > 0 ? (ssize_t)made : -1;
}

static ssize_t unzstd_some(struct input *input, struct text packed, char *place, size_t room)
{
    ZSTD_inBuffer from = {packed.data, packed.size, 0};
    ZSTD_outBuffer to = {place, room, 0};
    size_t code = ZSTD_decompressStream(input->zstd, &to, &from);
    input->packed_used += from.pos;
    input->is_between_frames = code == 0;
    input->needs_long_window = ZSTD_getErrorCode(code) == ZSTD_error_frameParameter_windowTooLarge;
    return ZSTD_isError(code) ? -1 : (ssize_t)to.pos;
}

static size_t read_unpacked(struct input *input, char *place, size_t room)
{
    for (;;) {
        struct text packed = packed_bytes(input);
        if (packed.size == 0 && input->is_between_frames)
            return 0;
        ssize_t made = (input->gzip ? inflate_some : unzstd_some)(input, packed, place, room);
        input->is_cut = made < 0 || (made == 0 && packed.size == 0 && !input->is_between_frames);
        if (made > 0 || input->is_cut)
            return (size_t)MAX(made, 0);
    }
}

void input_fill(struct input *input, size_t size)
{
    struct buffer *window = &input->window;
    window->size = (size_t)(input->end - input->at);
    memmove(window->data, input->at, window->size);
    while (window->size < size && !input->has_ended) {
        size_t read = 0;
        if (!buffer_reserve(window, BLOCK_SIZE + INPUT_PADDING))
            input->error = -ENOMEM;
        else if (input->gzip || input->zstd)
            read = read_unpacked(input, window->data + window->size, BLOCK_SIZE);
        else
            read = read_file(input, window->data + window->size, BLOCK_SIZE);
        window->size += read;
        input->has_ended = read == 0;
    }
    memset(window->data + window->size, 0, INPUT_PADDING);
    input->at = window->data;
    input->end = window->data + window->size;
}

/* pzstd starts with one. The low four bits of its magic number are free. */
static bool has_zstd_frame_to_skip(const struct input *input)
{
    return (input->at[0] & 0xf0) == 0x50 && starts_with(input->at + 1, "\x2a\x4d\x18");
}

/* What was read to find out becomes the first of the packed bytes. */
static bool start_unpacking(struct input *input)
{
    if (starts_with(input->at, "\x28\xb5\x2f\xfd") || has_zstd_frame_to_skip(input)) {
        input->zstd = ZSTD_createDCtx();
    } else if (starts_with(input->at, "\x1f\x8b")) {
        input->gzip = calloc(1, sizeof *input->gzip);
        if (input->gzip && inflateInit2(input->gzip, MAX_WBITS + 16) != Z_OK)
            return false;
    } else {
        return true;
    }
    buffer_append(&input->packed, input->at, (size_t)(input->end - input->at));
    input->at = input->end;
    input->has_ended = false;
    return (input->zstd || input->gzip) && buffer_reserve(&input->packed, BLOCK_SIZE);
}

int input_open(struct input *input, const char *path, struct failure *failure)
{
    bool is_named = strcmp(path, "-") != 0;
    input->file = is_named ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    struct stat status;
    input->owns_file = is_named && input->file >= 0;
    if (input->file < 0 || fstat(input->file, &status) < 0)
        return FAIL(failure, -errno, "%m");
    input->file_size = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    if (!buffer_reserve(&input->window, INPUT_PADDING))
        return FAIL(failure, -ENOMEM, "out of memory");
    input->at = input->end = input->window.data;
    input_fill(input, sizeof(uint32_t));
    if (!start_unpacking(input))
        return FAIL(failure, -ENOMEM, "out of memory");
    input_fill(input, 1);
    return 0;
}

void input_close(struct input *input)
{
    if (input->owns_file)
        close(input->file);
    if (input->gzip)
        inflateEnd(input->gzip);
    free(input->gzip);
    ZSTD_freeDCtx(input->zstd);
    buffer_free(&input->window);
    buffer_free(&input->packed);
}
