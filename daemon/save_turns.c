#include "daemon/save_turns.h"

struct holders {
    size_t count;
    uid_t users[TURNS_OF_A_KIND];
};

static bool is_of(const struct turn *turn, enum turn_kind kind, uid_t user)
{
    return turn->kind == kind && turn->user == user;
}

void turns_add(struct list *turns, struct turn *turn, enum turn_kind kind, uid_t user)
{
    uint64_t present_round = 0;
    uint64_t own_round = 0;
    LIST_FOR_EACH (struct turn, other, turns) {
        if (other->state == TURN_HELD)
            present_round = MAX(present_round, other->round);
        if (is_of(other, kind, user))
            own_round = MAX(own_round, other->round + 1);
    }
    *turn = (struct turn){.kind = kind, .user = user, .round = MAX(present_round, own_round)};
    list_append(turns, &turn->link);
}

size_t turns_count(const struct list *turns, enum turn_kind kind, uid_t user)
{
    size_t count = 0;
    LIST_FOR_EACH (struct turn, turn, turns)
        count += is_of(turn, kind, user);
    return count;
}

/* The last place is kept for a user who holds none. */
static bool has_place_for(const struct holders *holders, uid_t user)
{
    bool is_holder = false;
    for (size_t index = 0; index < holders->count; index++)
        is_holder |= holders->users[index] == user;
    return holders->count + is_holder < TURNS_OF_A_KIND;
}

struct turn *turns_choose(const struct list *turns)
{
    struct holders holders[TURN_KIND_COUNT] = {0};
    bool is_one_alone = false;
    LIST_FOR_EACH (struct turn, turn, turns) {
        struct holders *own = &holders[turn->kind];
        if (turn->state == TURN_HELD) {
            own->users[own->count++] = turn->user;
            is_one_alone |= turn->must_be_alone;
        }
    }
    struct turn *trigger = NULL;
    struct turn *other = NULL;
    LIST_FOR_EACH (struct turn, turn, turns) {
        struct turn **first = turn->kind == TURN_OF_TRIGGER ? &trigger : &other;
        if (turn->state == TURN_AWAITED && has_place_for(&holders[turn->kind], turn->user) &&
            (!*first || turn->round < (*first)->round))
            *first = turn;
    }
    if (trigger || is_one_alone)
        return trigger;
    bool is_clear = holders[TURN_OF_MEMBER].count + holders[TURN_OF_GUEST].count == 0;
    return other && other->must_be_alone && !is_clear ? NULL : other;
}
