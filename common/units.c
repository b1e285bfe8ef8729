#include "common/units.h"

#include "common/clock.h"
#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

__extension__ typedef __int128 wide_t;

/* Decimal digits kept as integers: a double cannot hold nanoseconds since 1970. */
struct decimal {
    int64_t digits;
    int64_t fraction;
    int64_t fraction_scale;
};

struct unit {
    const char *name;
    int64_t scale;
};

static bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

static void take_fraction(const char **text, struct decimal *number)
{
    number->fraction_scale = 1;
    if (**text != '.' || !is_digit((*text)[1]))
        return;
    for ((*text)++; is_digit(**text); (*text)++) {
        if (number->fraction_scale > INT64_MAX / 10)
            continue;
        number->fraction = number->fraction * 10 + (**text - '0');
        number->fraction_scale *= 10;
    }
}

static bool take_decimal(const char **text, struct decimal *number)
{
    const char *start = *text;
    *number = (struct decimal){0};
    for (; is_digit(**text); (*text)++) {
        if (__builtin_mul_overflow(number->digits, 10, &number->digits) ||
            __builtin_add_overflow(number->digits, **text - '0', &number->digits))
            return false;
    }
    take_fraction(text, number);
    return *text > start;
}

static int add_scaled(int64_t *total, struct decimal number, int64_t scale)
{
    wide_t sum = *total + (wide_t)number.digits * scale +
                 (wide_t)number.fraction * scale / number.fraction_scale;
    if (sum > INT64_MAX || sum < INT64_MIN)
        return -ERANGE;
    *total = (int64_t)sum;
    return 0;
}

int parse_integer(const char *text, int64_t *value)
{
    if (!is_digit(text[text[0] == '-']))
        return -EINVAL;
    char *end = NULL;
    errno = 0;
    long long parsed = strtoll(text, &end, 10);
    if (errno != 0 || *end != '\0')
        return -EINVAL;
    *value = parsed;
    return 0;
}

static int64_t take_time_unit(const char **text)
{
    static const struct unit units[] = {
        {"ns", 1},           {"us", MICROSECOND}, {"\xc2\xb5s", MICROSECOND},
        {"ms", MILLISECOND}, {"s", SECOND},       {"min", MINUTE},
        {"m", MINUTE},       {"h", HOUR},         {"d", DAY},
    };
    *text += strspn(*text, " ");
    for (size_t index = 0; index < COUNT_OF(units); index++) {
        if (starts_with(*text, units[index].name)) {
            *text += strlen(units[index].name);
            *text += strspn(*text, " ");
            return units[index].scale;
        }
    }
    return 0;
}

int parse_duration(const char *text, int64_t *nanoseconds)
{
    int64_t total = 0;
    if (strcmp(text, "0") != 0) {
        do {
            struct decimal number;
            int64_t scale = take_decimal(&text, &number) ? take_time_unit(&text) : 0;
            int result = scale ? add_scaled(&total, number, scale) : -EINVAL;
            if (result < 0)
                return result;
        } while (*text);
    }
    *nanoseconds = total;
    return 0;
}

int parse_size(const char *text, int64_t *bytes)
{
    static const char prefixes[] = "KMGT";
    struct decimal number;
    if (!take_decimal(&text, &number))
        return -EINVAL;
    const char *prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
    int64_t scale = prefix ? (int64_t)1 << (10 * (prefix - prefixes + 1)) : 1;
    text += prefix != NULL;
    if (*text && strcasecmp(text, "B") != 0 && !(prefix && strcasecmp(text, "iB") == 0))
        return -EINVAL;
    int64_t total = 0;
    int result = add_scaled(&total, number, scale);
    if (result == 0)
        *bytes = total;
    return result;
}

int parse_rate(const char *text, int64_t *millihertz)
{
    struct decimal number;
    if (!take_decimal(&text, &number))
        return -EINVAL;
    text += strspn(text, " ");
    bool is_kilohertz = strcasecmp(text, "kHz") == 0;
    if (*text && !is_kilohertz && strcasecmp(text, "Hz") != 0)
        return -EINVAL;
    int64_t total = 0;
    int result = add_scaled(&total, number, is_kilohertz ? 1000 * 1000 : 1000);
    if (result == 0)
        *millihertz = MAX(total, number.fraction > 0);
    return result;
}

static bool take_field(const char **text, int least_digits, int most_digits, int most, int *value)
{
    int digits = 0;
    for (*value = 0; digits < most_digits && is_digit(**text); digits++, (*text)++)
        *value = *value * 10 + (**text - '0');
    return digits >= least_digits && *value <= most;
}

static bool take_one_of(const char **text, const char *characters)
{
    bool found = **text && strchr(characters, **text);
    *text += found;
    return found;
}

static bool take_clock(const char **text, struct tm *fields, struct decimal *fraction)
{
    *fraction = (struct decimal){.fraction_scale = 1};
    fields->tm_sec = 0;
    if (!take_field(text, 1, 2, 23, &fields->tm_hour) || !take_one_of(text, ":") ||
        !take_field(text, 2, 2, 59, &fields->tm_min))
        return false;
    if (!take_one_of(text, ":"))
        return true;
    if (!take_field(text, 2, 2, 60, &fields->tm_sec))
        return false;
    take_fraction(text, fraction);
    return true;
}

static bool take_date(const char **text, struct tm *fields)
{
    if (!take_field(text, 4, 4, 9999, &fields->tm_year) || !take_one_of(text, "-") ||
        !take_field(text, 2, 2, 12, &fields->tm_mon) || !take_one_of(text, "-") ||
        !take_field(text, 2, 2, 31, &fields->tm_mday))
        return false;
    fields->tm_year -= 1900;
    fields->tm_mon -= 1;
    struct tm normalised = *fields;
    timegm(&normalised);
    return normalised.tm_mday == fields->tm_mday && normalised.tm_mon == fields->tm_mon;
}

static bool take_zone(const char **text, int *seconds_east)
{
    int sign = **text == '-' ? -1 : 1;
    int hours = 0;
    int minutes = 0;
    if (take_one_of(text, "+-")) {
        if (!take_field(text, 2, 2, 23, &hours))
            return false;
        if ((take_one_of(text, ":") || **text) && !take_field(text, 2, 2, 59, &minutes))
            return false;
    } else if (!take_one_of(text, "Zz")) {
        return false;
    }
    *seconds_east = sign * (hours * 3600 + minutes * 60);
    return true;
}

static int parse_date_and_time(const char *text, int64_t *nanoseconds)
{
    struct tm fields = {.tm_isdst = -1};
    struct decimal seconds = {.fraction_scale = 1};
    if (!take_date(&text, &fields))
        return -EINVAL;
    if (take_one_of(&text, "Tt ") && !take_clock(&text, &fields, &seconds))
        return -EINVAL;
    int seconds_east = 0;
    if (*text == '\0')
        seconds.digits = mktime(&fields);
    else if (take_zone(&text, &seconds_east) && *text == '\0')
        seconds.digits = timegm(&fields) - seconds_east;
    else
        return -EINVAL;
    return add_scaled(nanoseconds, seconds, SECOND);
}

/* Tries both sides of a daylight saving change, where one clock time occurs twice or never. */
static int parse_clock_time(const char *text, int64_t wall_now, int64_t *nanoseconds)
{
    struct tm typed;
    struct decimal seconds;
    time_t now = wall_now / SECOND;
    if (!localtime_r(&now, &typed) || !take_clock(&text, &typed, &seconds) || *text)
        return -EINVAL;
    int64_t latest = INT64_MIN;
    for (int attempt = 0; attempt < 6; attempt++) {
        struct tm fields = typed;
        fields.tm_mday -= attempt / 2;
        fields.tm_isdst = attempt % 2;
        seconds.digits = mktime(&fields);
        int64_t candidate = 0;
        if (fields.tm_hour == typed.tm_hour && fields.tm_min == typed.tm_min &&
            add_scaled(&candidate, seconds, SECOND) == 0 && candidate <= wall_now)
            latest = MAX(latest, candidate);
    }
    *nanoseconds = latest;
    return latest == INT64_MIN ? -EINVAL : 0;
}

static int parse_epoch_seconds(const char *text, int64_t *nanoseconds)
{
    struct decimal seconds;
    if (!take_decimal(&text, &seconds) || *text)
        return -EINVAL;
    return add_scaled(nanoseconds, seconds, SECOND);
}

int parse_time(const char *text, int64_t wall_now, struct typed_time *time)
{
    struct typed_time parsed = {.base = TIME_WALL_CLOCK};
    int result = 0;
    if (text[0] == '+' || text[0] == '-') {
        parsed.base = text[0] == '+' ? TIME_AFTER_START : TIME_BEFORE_END;
        result = parse_duration(text + 1, &parsed.nanoseconds);
    } else if (text[0] == '@') {
        parsed.base = TIME_STORED;
        result = parse_epoch_seconds(text + 1, &parsed.nanoseconds);
    } else if (text[strspn(text, "0123456789")] == ':') {
        result = parse_clock_time(text, wall_now, &parsed.nanoseconds);
    } else {
        result = parse_date_and_time(text, &parsed.nanoseconds);
    }
    if (result == 0)
        *time = parsed;
    return result;
}

/* Three significant digits in the largest unit that the value fills. */
static struct short_text format_scaled(int64_t value, const struct unit *units, size_t count)
{
    size_t index = 0;
    while (index + 1 < count && value >= units[index + 1].scale)
        index++;
    double scaled = (double)value / (double)units[index].scale;
    int decimals = index == 0 ? 0 : (scaled < 99.95) + (scaled < 9.995);
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", decimals, scaled, units[index].name);
    return result;
}

struct short_text format_duration(int64_t nanoseconds)
{
    static const struct unit units[] = {
        {"ns", 1},       {"us", MICROSECOND}, {"ms", MILLISECOND}, {"s", SECOND},
        {"min", MINUTE}, {"h", HOUR},         {"d", DAY},
    };
    return format_scaled(nanoseconds, units, COUNT_OF(units));
}

struct short_text format_size(int64_t bytes)
{
    static const struct unit units[] = {
        {"B", 1}, {"KiB", 1L << 10}, {"MiB", 1L << 20}, {"GiB", 1L << 30}, {"TiB", 1L << 40},
    };
    return format_scaled(bytes, units, COUNT_OF(units));
}

struct short_text format_count(int64_t count)
{
    char digits[24];
    int size = snprintf(digits, sizeof digits, "%" PRId64, count);
    struct short_text result = {0};
    char *end = result.text;
    for (int index = 0; index < size; index++) {
        if (index > 0 && is_digit(digits[index - 1]) && (size - index) % 3 == 0)
            *end++ = ',';
        *end++ = digits[index];
    }
    return result;
}

struct short_text format_time(int64_t wall_nanoseconds)
{
    struct short_text result = {0};
    time_t seconds = wall_nanoseconds / SECOND;
    struct tm fields;
    if (wall_nanoseconds < 0 || !localtime_r(&seconds, &fields))
        return result;
    size_t size = strftime(result.text, sizeof result.text, "%Y-%m-%dT%H:%M:%S", &fields);
    int minutes = abs((int)fields.tm_gmtoff) / 60;
    snprintf(result.text + size, sizeof result.text - size, ".%03d%c%02d:%02d",
             (int)(wall_nanoseconds % SECOND / MILLISECOND), fields.tm_gmtoff < 0 ? '-' : '+',
             minutes / 60, minutes % 60);
    return result;
}
