/* What a format of export is, and what its writer is given. export/formats.c lists them all. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/formats/files/output.h"

/* One file of an export by rank. All have the same base. */
struct rank_file {
    int64_t base;
    int64_t rank;
    int64_t world_size; /* 0 if it is not known */
};

/* Zeroed memory is empty. */
struct export_result {
    /* From the format's writer. */
    int64_t events;
    int64_t flows_left_out;
    int64_t samples_left_out; /* of counters */
    int64_t stack_samples_left_out;
    struct gap *gaps;
    size_t gap_count;

    /* Once the file is in place. */
    const char *path;
    int64_t size;
    int64_t duration;
    bool is_profile;        /* its events are stack samples */
    struct notices caveats; /* what it misses, in words */
};

struct export_job {
    struct session *session;
    const struct selection *selection;
    const struct rank_file *rank_file; /* NULL for any other file */
    struct output *output;
    struct export_result *result;
    struct notices *notices;
    unsigned states; /* for a profile, a bit for each sample_state that it keeps; 0 keeps all */
};

/* What a file's name says that it holds. */
struct file_type {
    const char *extensions; /* a space follows each, and the first is the usual one */
    const char *contents;   /* in a sentence for the user */
    const char *example;    /* of a command that writes one */
    bool is_database;       /* SQLite writes it, so it is a regular file and never compressed */
};

struct export_format {
    const char *name;
    struct file_type file;
    bool is_trace;      /* a viewer shows it, and can hold only so many events */
    bool is_profile;    /* it holds only stack samples, summed */
    bool is_read_whole; /* into one string, so that its size matters to a viewer too */

    /* A failure of the reader or the output may be left in them. */
    int (*write)(const struct export_job *job);
};
