/* The files that the command line names, with its folders opened up. */
#pragma once

#include "common/base.h"

#include <sys/types.h>

struct source {
    char *path;
    bool is_from_folder;
    dev_t device;
    ino_t inode;
};

struct sources {
    struct source *items;
    size_t count;
    size_t capacity;
    uint64_t bytes; /* a pipe counts as very large */
};

#define AUTO_SOURCES CLEANUP(sources_free) struct sources

/* Returns 0 or, having said why, an exit status. A file that is there twice is listed once. */
int sources_list(struct sources *sources, char *const *operands);
void sources_free(struct sources *sources);
