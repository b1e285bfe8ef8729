/* The parsers of common/units.h. Each gets the whole input as its text. */
#include "tests/fuzz/fuzz.h"

#include "common/units.h"

#include <inttypes.h>
#include <stdio.h>

#define UNTOUCHED ((int64_t)-0x5eed5eed5eed)

/* Both follow a change of daylight saving, where a clock time occurs twice or never. */
#define AFTER_FALL_BACK (1792890600 * SECOND)
#define AFTER_SPRING_FORWARD (1774746600 * SECOND)

void fuzz_add_seeds(void)
{
    static const char *const seeds[] = {
        "-9223372036854775808",
        "1h30m",
        "2.50 min",
        "106751d23h1.5ms7us1ns",
        "1.5GiB",
        "8388607T",
        "+12.5s",
        "-5m",
        "2:30",
        "14:03:20.25",
        "@1798170000.123456789",
        "2026-12-25 04:40",
        "2026-12-24t22:10:00-05:30",
        "2262-04-11T23:47:16.854775807Z",
    };
    for (size_t index = 0; index < COUNT_OF(seeds); index++)
        fuzz_add_seed(text_of(seeds[index]));
}

/* What parses must parse to the same again when it is written out in the smallest unit. */
static int64_t check_number(int (*parse)(const char *, int64_t *), const char *text,
                            const char *unit)
{
    int64_t value = UNTOUCHED;
    if (parse(text, &value) < 0) {
        REQUIRE(value == UNTOUCHED);
        return 0;
    }
    char plain[32];
    snprintf(plain, sizeof plain, "%" PRId64 "%s", value, unit);
    int64_t again = 0;
    REQUIRE_OR_SAY(parse(plain, &again) == 0 && again == value, plain);
    return value;
}

static void check_time_prints(int64_t wall_time)
{
    struct short_text printed = format_time(wall_time);
    struct typed_time again;
    REQUIRE_OR_SAY(parse_time(printed.text, 0, &again) == 0, printed.text);
    REQUIRE_OR_SAY(again.nanoseconds == wall_time - wall_time % MILLISECOND, printed.text);
}

static void check_time(const char *text, int64_t now)
{
    struct typed_time time = {.nanoseconds = UNTOUCHED};
    if (parse_time(text, now, &time) < 0) {
        REQUIRE(time.nanoseconds == UNTOUCHED);
        return;
    }
    bool is_bare_clock_time = time.base == TIME_WALL_CLOCK && !strchr(text, '-');
    if (is_bare_clock_time)
        REQUIRE(time.nanoseconds <= now && time.nanoseconds > now - 2 * DAY);
    REQUIRE(time.base == TIME_WALL_CLOCK || time.nanoseconds >= 0);
    if (time.nanoseconds >= 0)
        check_time_prints(time.nanoseconds);
}

void fuzz_one(struct text input)
{
    /* Of the exact size, so that a read past the NUL is seen. */
    AUTO_FREE char *text = strndup(input.data, input.size);
    REQUIRE(text);
    check_number(parse_integer, text, "");
    REQUIRE(check_number(parse_duration, text, "ns") >= 0);
    REQUIRE(check_number(parse_size, text, "B") >= 0);
    check_time(text, AFTER_FALL_BACK);
    check_time(text, AFTER_SPRING_FORWARD);
}
