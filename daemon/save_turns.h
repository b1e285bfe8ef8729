/* Which copy goes next. Users take turns, and no kind of copy can hold up all of another kind. */
#pragma once

#include "common/list.h"

#include <sys/types.h>

enum turn_kind {
    TURN_OF_TRIGGER,
    TURN_OF_MEMBER,
    TURN_OF_GUEST,
    TURN_KIND_COUNT,
};

enum {
    TURNS_OF_A_KIND = 3
};

enum turn_state {
    TURN_NOT_WANTED,
    TURN_AWAITED,
    TURN_HELD, /* for as long as the copy takes room on the disk */
};

struct turn {
    struct list link;
    enum turn_kind kind;
    uid_t user;
    enum turn_state state;
    uint64_t round;
    bool must_be_alone; /* but for triggers, which do not wait for it */
};

/* Adds it after its user's others, and in the same round as other users' next. */
void turns_add(struct list *turns, struct turn *turn, enum turn_kind kind, uid_t user);

size_t turns_count(const struct list *turns, enum turn_kind kind, uid_t user);

/* One that is awaited and may be held now, or NULL. */
struct turn *turns_choose(const struct list *turns);
