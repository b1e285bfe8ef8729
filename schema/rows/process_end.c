#include "schema/rows/process_end.h"

#include <signal.h>
#include <string.h>

/* A process that lives for less, and makes no step or span, is taken for a helper: a compiler, or a
 * probe whose status is only an answer. */
#define HELPER_LIFETIME (10 * SECOND)

enum {
    MANNER_ARGUMENTS = 4
};

static bool is_crash(int number)
{
    return number == SIGSEGV || number == SIGABRT || number == SIGBUS || number == SIGILL ||
           number == SIGFPE || number == SIGTRAP || number == SIGSYS;
}

bool process_end_is_failure(const struct process_end *end)
{
    bool is_helper = !end->is_in_span && !end->has_made_span && !end->has_made_step &&
                     end->lifetime < HELPER_LIFETIME;
    if (!end->is_known && end->was_unwatched)
        return end->has_made_step || (!end->is_worker && !is_helper);
    /* A process tells its own exits, so this is nearly always a signal, on a kernel that hides it.
     */
    if (!end->is_known)
        return !end->has_called_exit && (end->is_in_span || (end->is_in_step && !end->is_worker));
    switch (end->exit_signal) {
    case 0:
        return end->exit_status != 0 && !is_helper;
    case SIGINT:
    case SIGPIPE:
        return false;
    case SIGTERM:
    case SIGHUP:
        /* This is how a parent dismisses its workers, whatever they are doing. */
        if (end->is_worker && (!end->has_made_step || end->has_parent_succeeded))
            return false;
        return end->is_in_span || end->is_in_step;
    default:
        /* Idle workers are often killed. */
        return is_crash(end->exit_signal) || end->is_in_span || end->has_made_step ||
               (!end->is_worker && !is_helper);
    }
}

static void answer_in_sql(sqlite3_context *context, int count, sqlite3_value **values)
{
    const char *reason = count >= MANNER_ARGUMENTS ? (char *)sqlite3_value_text(values[0]) : NULL;
    if (!reason)
        return;
    struct process_end end = {.is_known = sqlite3_value_type(values[1]) != SQLITE_NULL ||
                                          sqlite3_value_type(values[2]) != SQLITE_NULL,
                              .exit_signal = sqlite3_value_int(values[1]),
                              .exit_status = sqlite3_value_int(values[2]),
                              .has_called_exit = strcmp(reason, "exit") == 0,
                              .was_unwatched = strcmp(reason, "unknown") == 0,
                              .lifetime = sqlite3_value_int64(values[3])};
    bool *facts[] = {&end.has_made_step, &end.is_in_step,           &end.has_made_span,
                     &end.is_worker,     &end.has_parent_succeeded, &end.is_in_span};
    size_t given = MIN((size_t)count - MANNER_ARGUMENTS, COUNT_OF(facts));
    for (size_t index = 0; index < given; index++)
        *facts[index] = sqlite3_value_int(values[MANNER_ARGUMENTS + index]);
    bool is_failure = process_end_is_failure(&end);
    for (unsigned guess = 1; guess < 1U << (COUNT_OF(facts) - given); guess++) {
        for (size_t index = given; index < COUNT_OF(facts); index++)
            *facts[index] = guess >> (index - given) & 1;
        if (process_end_is_failure(&end) != is_failure)
            return;
    }
    sqlite3_result_int(context, is_failure);
}

void process_end_register_function(struct sql *sql)
{
    if (!sql->error &&
        sqlite3_create_function(sql->db, "profd_is_death", -1, SQLITE_UTF8 | SQLITE_INNOCUOUS, NULL,
                                answer_in_sql, NULL, NULL) != SQLITE_OK)
        sql_note_error(sql);
}
