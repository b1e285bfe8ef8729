/* A file that appears whole or not at all. */
#pragma once

#include "client/formats/files/output_thread.h"
#include "common/notices.h"

#define GZIP_ENDING ".gz"

/* Bytes go to the writing thread in multiples of this. */
#define OUTPUT_BLOCK_SIZE (512 * KIB)

bool file_is_gzipped(const char *path);

/* Zeroed memory may be discarded. */
struct output {
    const char *shown_path;
    char *target;            /* NULL when writing straight to a pipe or a device */
    struct buffer temporary; /* empty while the file has no name */
    int file;
    bool is_open;
    bool is_finished;
    bool is_on_ext4;
    struct output_thread thread; /* until the finish, it alone touches `gzip` and `file_size` */
    struct z_stream_s *gzip;
    struct buffer pending; /* append here, and call output_drain now and then */
    int64_t plain_size;    /* before compression */
    int64_t file_size;
    int error;
};

#define AUTO_OUTPUT CLEANUP(output_discard) struct output

/* "-" is standard output, and a name that ends in .gz is compressed. With `is_database`, it must
 * be a regular file, for SQLite to write through `file`. */
int output_create(struct output *output, const char *path, bool is_database,
                  struct notices *notices);

/* Compresses it whatever its name is. Call it before anything is appended. */
int output_compress(struct output *output, struct notices *notices);

static inline bool output_has_block(const struct output *output)
{
    return UNLIKELY(output->pending.size >= OUTPUT_BLOCK_SIZE);
}

/* Takes the whole blocks out of `pending`. */
void output_write_blocks(struct output *output);

static inline void output_drain(struct output *output)
{
    if (output_has_block(output))
        output_write_blocks(output);
}

/* Writes the last bytes, after which `file_size` is known. Publishing does it too. */
void output_finish(struct output *output);

int output_publish(struct output *output, struct notices *notices);
void output_discard(struct output *output);
