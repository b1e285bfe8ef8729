#include "daemon/save/save_queue.h"

struct holders {
    size_t count;
    uid_t users[RUNNING_SAVES_OF_A_KIND];
};

static bool is_of(const struct save_entry *entry, enum save_kind kind, uid_t user)
{
    return entry->kind == kind && entry->user == user;
}

void save_queue_add(struct list *queue, struct save_entry *entry, enum save_kind kind, uid_t user)
{
    uint64_t present_round = 0;
    uint64_t own_round = 0;
    LIST_FOR_EACH (struct save_entry, other, queue) {
        if (other->state == SAVE_RUNNING)
            present_round = MAX(present_round, other->round);
        if (is_of(other, kind, user))
            own_round = MAX(own_round, other->round + 1);
    }
    *entry =
        (struct save_entry){.kind = kind, .user = user, .round = MAX(present_round, own_round)};
    list_append(queue, &entry->link);
}

size_t save_queue_count(const struct list *queue, enum save_kind kind, uid_t user)
{
    size_t count = 0;
    LIST_FOR_EACH (struct save_entry, entry, queue)
        count += is_of(entry, kind, user);
    return count;
}

/* The last place is kept for a user who holds none. */
static bool has_place_for(const struct holders *holders, uid_t user)
{
    bool is_holder = false;
    for (size_t index = 0; index < holders->count; index++)
        is_holder |= holders->users[index] == user;
    return holders->count + is_holder < RUNNING_SAVES_OF_A_KIND;
}

struct save_entry *save_queue_next(const struct list *queue)
{
    struct holders holders[SAVE_KIND_COUNT] = {0};
    bool is_one_alone = false;
    LIST_FOR_EACH (struct save_entry, entry, queue) {
        struct holders *own = &holders[entry->kind];
        if (entry->state == SAVE_RUNNING) {
            own->users[own->count++] = entry->user;
            is_one_alone |= entry->must_be_alone;
        }
    }
    struct save_entry *trigger = NULL;
    struct save_entry *other = NULL;
    LIST_FOR_EACH (struct save_entry, entry, queue) {
        struct save_entry **first = entry->kind == SAVE_FOR_TRIGGER ? &trigger : &other;
        if (entry->state == SAVE_WAITING && has_place_for(&holders[entry->kind], entry->user) &&
            (!*first || entry->round < (*first)->round))
            *first = entry;
    }
    if (trigger || is_one_alone)
        return trigger;
    bool is_clear = holders[SAVE_FOR_PRIVILEGED].count + holders[SAVE_FOR_UNPRIVILEGED].count == 0;
    return other && other->must_be_alone && !is_clear ? NULL : other;
}
