/* What a program or library on this host's disk says of itself. */
#pragma once

#include "common/buffer.h"

/* Zeroed memory is a file that could not be read. */
struct library_file {
    bool is_read;
    int machine;
    int64_t size;
    int64_t written_at; /* on the wall clock, like the next */
    int64_t placed_at;
    struct buffer build_id; /* in hexadecimal; empty if it has none */
    struct buffer soname;
    struct buffer needs;   /* each followed by a NUL, like the next */
    struct buffer folders; /* its RUNPATH or RPATH, and its own unless that is the system's */
};

void library_file_read(struct library_file *file, const char *path);
void library_file_free(struct library_file *file);

/* Without build ids, only files of different sizes are known to differ. */
bool library_files_differ(const struct library_file *a, const struct library_file *b);
