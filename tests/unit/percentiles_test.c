/* Medians and percentiles. */
#include "client/analysis/stats/percentiles.h"
#include "common/percentile.h"

#include <criterion/criterion.h>

Test(percentiles, are_by_nearest_rank)
{
    cr_assert_eq(median_of((int64_t[]){4, 1, 3, 2}, 4), 2);
    cr_assert_eq(median_of((int64_t[]){5, 4, 1, 3, 2}, 5), 3);
    cr_assert_eq(percentile_of((int64_t[]){4, 1, 3, 2}, 4, 76), 4);
    cr_assert_eq(percentile_of((int64_t[]){4, 1, 3, 2}, 4, 0), 1);
}

Test(percentiles, are_exact_for_few_values_and_close_for_many)
{
    CLEANUP(percentiles_free) struct percentiles values = {0};
    for (int64_t value = 100; value > 0; value--)
        percentiles_add(&values, value * 1000003, 1);
    cr_assert_eq(percentiles_get(&values, 50), 50 * 1000003);
    cr_assert_eq(percentiles_get(&values, 99), 99 * 1000003);
    for (int64_t value = 101; value <= 100000; value++)
        percentiles_add(&values, value * 1000003, 1);
    for (unsigned percent = 1; percent <= 100; percent++) {
        double exact = 1000003.0 * 1000 * percent;
        cr_assert_float_eq((double)percentiles_get(&values, percent), exact, exact * 0.004);
    }
}
