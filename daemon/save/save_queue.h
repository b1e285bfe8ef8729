/* Which save goes next. Users take turns, and no kind of save can hold up all of another kind. */
#pragma once

#include "common/list.h"

#include <sys/types.h>

enum save_kind {
    SAVE_FOR_TRIGGER,
    SAVE_FOR_PRIVILEGED,
    SAVE_FOR_UNPRIVILEGED,
    SAVE_KIND_COUNT,
};

enum {
    RUNNING_SAVES_OF_A_KIND = 3
};

enum save_state {
    SAVE_NOT_READY, /* before its flush is done, or after it is given up */
    SAVE_WAITING,
    SAVE_RUNNING, /* for as long as the copy takes room on the disk */
};

struct save_entry {
    struct list link;
    enum save_kind kind;
    uid_t user;
    enum save_state state;
    uint64_t round;
    bool must_be_alone; /* but for triggers, which do not wait for it */
};

/* Adds it after its user's others, and in the same round as other users' next. */
void save_queue_add(struct list *queue, struct save_entry *entry, enum save_kind kind, uid_t user);

size_t save_queue_count(const struct list *queue, enum save_kind kind, uid_t user);

/* One that is waiting and may run now, or NULL. */
struct save_entry *save_queue_next(const struct list *queue);
