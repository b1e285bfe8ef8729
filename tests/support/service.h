/* A daemon that records `recent`, jobs for it, and ways to see what it made of them. */
#pragma once

#include "proto/wire/frame.h"
#include "tests/support/faults.h"
#include "tests/support/trace.h"

/* It ends in the section of the triggers, so that a test can append to that. */
#define RECENT_CONFIG "[sampling]\nperiod = 0\n[disk]\nmin_free = 0\n[triggers]\nafter = 10ms\n"

#define SERVICE_SUITE(name) TestSuite(name, .init = service_enter, .fini = sandbox_leave)

void service_enter(void);

/* Returns once the daemon has taken the configuration up or refused it. */
void service_reconfigure(const char *config);

/* tests/programs/trainee.c. These return once it is being recorded. */
struct process trainee_start(const char *job);
struct process trainee_start_with(const char *const *words);

/* Like puppet_do, and returns once the events are stored. */
void trainee_do(struct process *trainee, const char *commands);

/* Returns its exit status. */
int trainee_kill(struct process *trainee, int signal_number);

#define profctl_json(...) json_parse(profctl(__VA_ARGS__, "--format", "json").output)

/* One member of each of the rows, as JSON, joined by spaces. */
const char *column_of(json_t *rows, const char *name);

/* The result of SQL that gives one `ts`, as profctl takes a time. */
const char *time_in(const char *session, const char *sql);

size_t count_files(const char *pattern);

/* Each triggered session as KIND:JOB, sorted and joined by spaces. */
const char *triggers_fired(void);

/* Returns the session's name. */
const char *trigger_await(const char *kind, const char *job);

#define assert_lacks(text, part)                                                                   \
    do {                                                                                           \
        const char *whole = text;                                                                  \
        cr_assert(!strstr(whole, part), "\"%s\" is in: %.3000s", part, whole);                     \
    } while (0)

#define assert_text(text, expected)                                                                \
    do {                                                                                           \
        const char *actual = text;                                                                 \
        cr_assert_str_eq(actual, expected, "%s\n gave:     %.3000s\n expected: %.3000s", #text,    \
                         actual, expected);                                                        \
    } while (0)

/* ---- Requests without profctl ---- */

int controller_connect(void);
void request_send(int link, Profd__Command command, const char *session, Profd__Save *save);
const Profd__Reply *request(int link, Profd__Command command, const char *session,
                            Profd__Save *save);

/* Keeps the daemon from reading a stopped session until the result is finished. */
struct process session_lock(const char *name);
