/* A test's own folder, socket and daemon, and short ways to drive profctl and programs in them. */
#pragma once

#include "common/clock.h"
#include "common/text.h"
#include "tests/support/process.h"
#include "tests/support/slow.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

/* Each test runs in its own process, in a new folder, with the daemon running. */
#define DAEMON_SUITE(name) TestSuite(name, .init = sandbox_enter_with_daemon, .fini = sandbox_leave)
#define FOLDER_SUITE(name) TestSuite(name, .init = sandbox_enter, .fini = sandbox_leave)

/* For a test's checks that depend on how much memory a program uses. */
#if defined(__SANITIZE_ADDRESS__) || defined(RUNS_THREAD_SANITIZER)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

/* Criterion alone would neither print the reason nor run the teardown. */
#define SKIP_TEST(reason)                                                                          \
    do {                                                                                           \
        fprintf(stderr, "skipped %s::%s: %s\n", criterion_current_suite->name,                     \
                criterion_current_test->name, reason);                                             \
        sandbox_leave();                                                                           \
        cr_skip_test(reason);                                                                      \
    } while (0)

/* An assertion after which the static analyzer, too, knows that the test does not go on. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            cr_assert_fail("%s", #condition);                                                      \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

extern struct process daemon_process;

void sandbox_enter(void);
void sandbox_enter_with_daemon(void);
void sandbox_leave(void);

/* A daemon that records nothing of its own, so that a test can count on what a session holds. */
#define QUIET_CONFIG "[recent]\nenabled = no\n[sampling]\nperiod = 0\n[disk]\nmin_free = 0\n"

/* Its sessions are in ./sessions, and its configuration in ./profd.conf. */
void daemon_start(void);
void daemon_start_service(const char *config);
void config_write(const char *config);

/* With SIGTERM. It must exit cleanly. Returns its log. */
const char *daemon_stop(void);
void daemon_kill(void);

#define PROFCTL(...) WORDS(built("bin/profctl"), __VA_ARGS__)
#define PROGRAM(name) built("programs/" name)

/* The test fails unless it succeeds. */
#define profctl(...) run_ok(PROFCTL(__VA_ARGS__))

/* Records one of tests/programs/scenarios*.c as the session "s". */
#define record_scenario(...) profctl("run", "-s", "s", "--", PROGRAM("scenarios"), __VA_ARGS__)

/* The rows as CSV, without the heading, joined by spaces. A lone empty field has no quotes. */
const char *csv_rows(const char *csv);
const char *query_in(const char *session, const char *sql);
int64_t query_int(const char *sql);

/* These ask the session "s". */
#define assert_query(sql, expected) assert_query_in("s", sql, expected)
#define assert_query_in(session, sql, expected)                                                    \
    do {                                                                                           \
        const char *actual = query_in(session, sql);                                               \
        cr_assert_str_eq(actual, expected, "%s\n gave:     %.3000s\n expected: %s", sql, actual,   \
                         expected);                                                                \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        const char *whole = text;                                                                  \
        cr_assert(strstr(whole, part), "expected \"%s\" in: %.3000s", part, whole);                \
    } while (0)

#define assert_fails(expected_status, message, ...)                                                \
    do {                                                                                           \
        struct outcome failed = run(PROFCTL(__VA_ARGS__));                                         \
        cr_assert_eq(failed.status, expected_status, "status %d: %s", failed.status,               \
                     failed.errors);                                                               \
        assert_contains(failed.errors, message);                                                   \
    } while (0)

#define wait_until(condition)                                                                      \
    for (int64_t wait_deadline = monotonic_now() + MINUTE; !(condition);                           \
         sleep_for(2 * MILLISECOND))                                                               \
    cr_assert_lt(monotonic_now(), wait_deadline, "waited in vain for %s", #condition)

/* tests/programs/puppet.c, which makes the calls that it is told to. */
struct process puppet_start(void);

/* Commands are separated by semicolons. Returns the last one's result, once it is done. */
int64_t puppet_do(struct process *puppet, const char *commands);

/* It must exit with 0, and have printed nothing of its own. */
void puppet_finish(struct process *puppet);
