/*
 * Guessing the name of a thread's next call. An operator's work empties the caches, so a look-up in
 * a table waits for memory. But each step repeats the calls of the one before, so the history says
 * what to fetch ahead. Each guess is checked.
 */
#pragma once

#include "client/collectors/torch/names.h"

enum {
    HISTORY_LENGTH = 16384,
    NAMES_AHEAD = 3,
    HISTORY_AHEAD = 48,
};

struct history {
    uint16_t end;
    uint16_t echo; /* where the calls went on, when they were as they are now */
    name_id calls[HISTORY_LENGTH];
    /* What followed each name when it last came as a surprise. One that comes once a step thus
     * leads to the step before, and from there every guess is right. */
    uint16_t after_surprise[512];
};

static inline name_id *history_at(struct history *history, unsigned place)
{
    return &history->calls[place % HISTORY_LENGTH];
}

static inline name_id history_guess(struct history *history)
{
    return *history_at(history, history->echo);
}

static inline void history_add_guess(struct history *history, name_id name)
{
    *history_at(history, history->end++) = name;
    history->echo++;
    __builtin_prefetch(history_at(history, history->end + HISTORY_AHEAD), 1);
    __builtin_prefetch(history_at(history, history->echo + HISTORY_AHEAD));
    const char *coming = (const char *)name_at(*history_at(history, history->echo + NAMES_AHEAD));
    __builtin_prefetch(coming);
    __builtin_prefetch(coming + 64);
}

static inline void history_add_surprise(struct history *history, name_id name)
{
    uint16_t *after = &history->after_surprise[name % COUNT_OF(history->after_surprise)];
    *history_at(history, history->end++) = name;
    history->echo = *after;
    *after = history->end;
}
