/* Chooses among the tests that are marked SLOW and the others, as `make test SLOW=no|only` asks. */
#include "tests/support/slow.h"

#include <criterion/criterion.h>
#include <criterion/hooks.h>
#include <criterion/internal/ordered-set.h>
#include <string.h>

static bool is_left_out(const struct criterion_test *test)
{
    const char *wanted = getenv("PROFD_TEST_SLOW");
    const char *description = test->data->description;
    bool is_slow = description && strcmp(description, SLOW_DESCRIPTION) == 0;
    return wanted && strcmp(wanted, is_slow ? "no" : "only") == 0;
}

ReportHook(PRE_ALL)(struct criterion_test_set *all)
{
    FOREACH_SET(struct criterion_suite_set * suite, all->suites)
    {
        if (!suite->tests)
            continue;
        FOREACH_SET(struct criterion_test * test, suite->tests)
        {
            test->data->disabled |= is_left_out(test);
        }
    }
}
