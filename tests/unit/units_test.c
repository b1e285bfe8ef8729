#include "common/clock.h"
#include "common/units.h"

#include <criterion/criterion.h>

Test(units, durations_are_exact)
{
    static const struct {
        const char *text;
        int64_t nanoseconds;
    } good[] = {{"0", 0},
                {"1.5ms", 1500000},
                {".5s", SECOND / 2},
                {"1h30m", 90 * MINUTE},
                {"2.50 min", 150 * SECOND},
                {"100d1ns", 100 * DAY + 1},
                {"0.000000001s", 1}};
    for (size_t index = 0; index < COUNT_OF(good); index++) {
        int64_t value = -1;
        cr_assert_eq(parse_duration(good[index].text, &value), 0, "%s", good[index].text);
        cr_assert_eq(value, good[index].nanoseconds, "%s", good[index].text);
    }
    static const char *const bad[] = {
        "", "30", "s", "-1s", "1sec", "1,5s", "1e3s", "999999d", "99999999999999999999ns"};
    for (size_t index = 0; index < COUNT_OF(bad); index++)
        cr_assert_lt(parse_duration(bad[index], &(int64_t){0}), 0, "%s", bad[index]);
}

Test(units, sizes_are_powers_of_1024)
{
    int64_t size = 0;
    cr_assert(parse_size("1.5GiB", &size) == 0 && size == 3 << 29);
    cr_assert(parse_size("512k", &size) == 0 && size == 512 << 10);
    cr_assert(parse_size("7", &size) == 0 && size == 7);
    cr_assert(parse_size("4X", &size) < 0 && parse_size("M", &size) < 0 && size == 7);
}

static int64_t wall_time(const char *text, int64_t now)
{
    struct typed_time time;
    cr_assert_eq(parse_time(text, now, &time), 0, "%s", text);
    return time.nanoseconds;
}

Test(units, times_keep_their_nanoseconds)
{
    setenv("TZ", "CET-1", 1);
    cr_assert_eq(wall_time("@1798170000.123456789", 0), 1798170000123456789);
    cr_assert_eq(wall_time("2026-12-25T03:40:00.123456789Z", 0), 1798170000123456789);
    cr_assert_eq(wall_time("2026-12-24t22:10:00-05:30", 0), 1798170000 * SECOND);
    cr_assert_eq(wall_time("2026-12-25 04:40", 0), 1798170000 * SECOND);
    cr_assert_str_eq(format_time(1798170000123456789).text, "2026-12-25T04:40:00.123+01:00");
    static const char *const bad[] = {"",
                                      "12",
                                      "25:00",
                                      "2026-02-30T00:00Z",
                                      "2026-12-25T03:40+",
                                      "@",
                                      "+5",
                                      "9999-01-01T00:00Z"};
    for (size_t index = 0; index < COUNT_OF(bad); index++)
        cr_assert_lt(parse_time(bad[index], 0, &(struct typed_time){0}), 0, "%s", bad[index]);
}

Test(units, a_clock_time_is_its_latest_past_occurrence)
{
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    tzset();
    int64_t noon = wall_time("2026-07-01T12:00:00+02:00", 0);
    cr_assert_eq(wall_time("12:00", noon), noon);
    cr_assert_eq(wall_time("12:00:00.5", noon), noon - DAY + SECOND / 2);
    int64_t after_fall_back = wall_time("2026-10-25T02:10:00+01:00", 0);
    cr_assert_eq(wall_time("2:05", after_fall_back), after_fall_back - 5 * MINUTE);
    cr_assert_eq(wall_time("2:30", after_fall_back), after_fall_back - 40 * MINUTE);
}

Test(units, figures_read_well)
{
    cr_assert_str_eq(format_duration(999).text, "999 ns");
    cr_assert_str_eq(format_duration(12345678).text, "12.3 ms");
    cr_assert_str_eq(format_size(1536).text, "1.50 KiB");
    cr_assert_str_eq(format_count(-123456).text, "-123,456");
}
