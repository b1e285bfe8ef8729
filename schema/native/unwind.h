/* Finds a dump's C frames, with the files as they are on this host. It stops rather than guess. */
#pragma once

#include "schema/native/native_dump.h"
#include "schema/session/symbols.h"

enum {
    MAX_NATIVE_FRAMES = 1024
};

struct native_frame {
    const struct dumped_file *file;
    uint64_t address; /* inside the call; an offset in the file if that cannot be read */
    bool is_readable;
    bool is_piece; /* of a function that starts elsewhere */
};

enum unwinding_end {
    UNWOUND_WHOLLY,
    UNWOUND_TO_OTHER_FILE, /* the last frame's is gone or has changed */
    UNWOUND_TO_UNKNOWN_CALLER,
};

struct unwound {
    struct native_frame frames[MAX_NATIVE_FRAMES]; /* innermost first */
    size_t count;
    enum unwinding_end end;
};

void unwind(struct symbols *symbols, const struct native_dump *dump, struct unwound *unwound);
