/* Trouble that is worth saving, from when it is noticed to the session that it leaves. */
#pragma once

#include "schema/session_file.h"

#include <sys/types.h>

#define TRIGGER_SHORTENED " (its window was shortened to fit)"

/* Texts from clients are cut to fit, and are valid UTF-8. */
struct trigger {
    char kind[16]; /* death, error, slow_step or stall */
    char detail[256 + sizeof TRIGGER_SHORTENED];
    char process_name[64];
    char job[256];
    uid_t uid;
    pid_t pid;
    int64_t ts; /* on the scale of `recent`, like the next three */
    int64_t from;
    int64_t to;
    int64_t focus; /* the moment that says most about the trouble */
};

struct triggered_session {
    char name[SESSION_NAME_MAX_SIZE + 1];
    struct trigger trigger;
    int64_t size;
    bool is_present; /* while the folder is being looked through */
};

/* One that has fired within the rate limits' memory. Its time is the host's. */
struct firing {
    struct trigger trigger;
    int64_t time;
    int64_t due;      /* when it is to be saved, on the monotonic clock; 0 once it has been */
    int pidfd;        /* of a death whose manner is not known yet, or -1 */
    bool needs_proof; /* it stands only if that manner proves to be trouble */
};

struct trigger_books {
    struct firing *firings; /* oldest first */
    size_t count;
    size_t capacity;
    int64_t next_due; /* 0 for none */
};
