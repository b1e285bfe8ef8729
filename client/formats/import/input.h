/* A window that slides over a file's bytes, which may be gzipped or zstd. */
#pragma once

#include "common/failure.h"
#include "common/notices.h"

enum {
    INPUT_PADDING = 16, /* NULs after the window, which end every scan */
};

/* Zeroed memory may be closed. */
struct input {
    const char *at;
    const char *end;
    bool has_ended;         /* nothing will come after `end` */
    bool is_cut;            /* the compressed data stops short, or is damaged from there on */
    bool needs_long_window; /* which zstd would have to hold in memory */
    int error;
    const struct notices *notices; /* for progress; may be NULL */

    int file;
    bool owns_file;
    uint64_t file_size; /* 0 for a pipe */
    uint64_t file_position;
    struct buffer window;
    struct buffer packed;
    size_t packed_used;
    bool is_between_frames;
    struct z_stream_s *gzip;
    struct ZSTD_DCtx_s *zstd;
};

int input_open(struct input *input, const char *path, struct failure *failure);
void input_close(struct input *input);

/* Drops what is before `at` and reads on, so that the window has `size` bytes or reaches the end.
 */
void input_fill(struct input *input, size_t size);

static inline void input_want(struct input *input, size_t size)
{
    if (UNLIKELY((size_t)(input->end - input->at) < size && !input->has_ended))
        input_fill(input, size);
}
