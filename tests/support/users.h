/* Running programs as other users. None of these ids needs an entry in the system's lists. */
#pragma once

#include "tests/support/service.h"

enum user {
    SERVICE_USER = 61000,
    ALICE, /* she and Bob are unprivileged */
    BOB,
    PRIMARY_MEMBER,
    SUPPLEMENTARY_MEMBER,
};

#define SHARED_CONFIG "[daemon]\ngroup = nogroup\n" RECENT_CONFIG

/* Skips the test without root. Copies the build into ./copy, and makes each user a home. */
void users_prepare(void);
const char *home_of(enum user user);

/* Prepares, and starts `profd --system` as SERVICE_USER on the test's own socket and folder. */
void shared_daemon_start(const char *config);
void shared_daemon_restart(void);

/* The command, as that user and in their home. The result lasts until the next call. */
const char *const *as_user(enum user user, const char *const *words);

/* Something in ./copy, such as "bin/profd". */
const char *copied(const char *relative);

#define PROFCTL_AS(user, ...) as_user(user, WORDS(copied("bin/profctl"), __VA_ARGS__))
#define profctl_as(user, ...) run_ok(PROFCTL_AS(user, __VA_ARGS__))
#define profctl_json_as(user, ...)                                                                 \
    json_parse(profctl_as(user, __VA_ARGS__, "--format", "json").output)

#define assert_fails_as(user, message, ...)                                                        \
    do {                                                                                           \
        struct outcome failed = run(PROFCTL_AS(user, __VA_ARGS__));                                \
        cr_assert_eq(failed.status, 1, "status %d: %s", failed.status, failed.errors);             \
        assert_contains(failed.errors, message);                                                   \
    } while (0)

/* The word is its job, and is in its name, arguments, environment and the path of its library. */
struct process trainee_start_as(enum user user, const char *word);

/* Connections that the test makes between these two are that user's. */
void unprivileged_begin(enum user user);
void unprivileged_end(void);

/* Neither the session file's bytes nor its decoded events have the word, or a row of that user. */
void assert_nothing_of(enum user user, const char *word, const char *path);
