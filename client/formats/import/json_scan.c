#include "client/formats/import/json_scan.h"

#include "common/json.h"
#include "common/utf8.h"
#include "proto/wire/wire_limits.h"

#include <ctype.h>
#include <math.h>

enum {
    KEPT_SIZE = (2 * MAX_EVENT_ARGS + 32) * MAX_STRING_SIZE,
    MAX_NESTING = 200,
    REPLACEMENT_CHARACTER = 0xfffd,
};

#define LARGEST_SAFE_INTEGER ((int64_t)1 << 53)

bool json_scan_init(struct json_scan *scan)
{
    return buffer_reserve(&scan->kept, KEPT_SIZE);
}

void json_scan_free(struct json_scan *scan)
{
    buffer_free(&scan->kept);
    buffer_free(&scan->decoded);
    buffer_free(&scan->nested);
}

/* ---- Strings ---- */

static bool keep(struct json_scan *scan, struct text whole, struct text *text)
{
    struct cut_text cut = utf8_cut(whole, MAX_STRING_SIZE);
    if (cut.size > KEPT_SIZE - scan->kept.size)
        return false;
    if (whole.size > MAX_STRING_SIZE)
        scan->repairs |= 1U << REPAIR_LONG_TEXT;
    *text = (struct text){scan->kept.data + scan->kept.size, cut.size};
    utf8_copy_cut(scan->kept.data + scan->kept.size, cut);
    scan->kept.size += cut.size;
    return true;
}

static void append_checked(struct json_scan *scan, struct text raw)
{
    size_t before = scan->decoded.size;
    utf8_append_repaired(&scan->decoded, raw);
    if (scan->decoded.size - before != raw.size)
        scan->repairs |= 1U << REPAIR_ENCODING;
}

bool json_keep_raw(struct json_scan *scan, struct text raw, struct text *text)
{
    buffer_clear(&scan->decoded);
    append_checked(scan, raw);
    return !scan->decoded.failed && keep(scan, buffer_text(&scan->decoded), text);
}

/* -1 unless it is \u and four digits. */
static int32_t read_code_unit(const char *at)
{
    char digits[5] = "";
    if (at[0] != '\\' || at[1] != 'u')
        return -1;
    for (size_t index = 0; index < 4; index++) {
        if (!isxdigit((unsigned char)at[2 + index]))
            return -1;
        digits[index] = at[2 + index];
    }
    return (int32_t)strtol(digits, NULL, 16);
}

static void append_character(struct buffer *output, uint32_t code)
{
    int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    buffer_append_byte(output, (char)(leads[more] | code >> 6 * more));
    while (more-- > 0)
        buffer_append_byte(output, (char)(0x80 | (code >> 6 * more & 0x3f)));
}

static bool read_escape(struct json_scan *scan)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = scan->at[1] ? strchr(letters, scan->at[1]) : NULL;
    int32_t code = letter ? meanings[letter - letters] : read_code_unit(scan->at);
    if (code < 0)
        return false;
    scan->at += letter ? 2 : 6;
    int32_t low = code >= 0xd800 && code < 0xdc00 ? read_code_unit(scan->at) : -1;
    if (low >= 0xdc00 && low < 0xe000) {
        code = 0x10000 + ((code - 0xd800) << 10) + low - 0xdc00;
        scan->at += 6;
    } else if (code >= 0xd800 && code < 0xe000) {
        code = REPLACEMENT_CHARACTER;
        scan->repairs |= 1U << REPAIR_ENCODING;
    }
    append_character(&scan->decoded, (uint32_t)code);
    return true;
}

/* Into `decoded`. */
static bool decode_string(struct json_scan *scan)
{
    buffer_clear(&scan->decoded);
    scan->at++;
    for (;;) {
        const char *start = scan->at;
        while (*(scan->at = json_plain_end(scan->at)) != '"' && *scan->at != '\\' &&
               scan->at < scan->end) {
            if ((unsigned char)*scan->at++ < ' ')
                scan->repairs |= 1U << REPAIR_CONTROL;
        }
        append_checked(scan, (struct text){start, (size_t)(scan->at - start)});
        if (*scan->at == '"')
            break;
        if (scan->at >= scan->end || !read_escape(scan))
            return false;
    }
    scan->at++;
    return !scan->decoded.failed;
}

bool json_read_string_slowly(struct json_scan *scan, struct text *text)
{
    return decode_string(scan) && keep(scan, buffer_text(&scan->decoded), text);
}

/* ---- Numbers ---- */

static inline const char *after_digits(const char *at)
{
    while (json_is_digit(*at))
        at++;
    return at;
}

struct text json_number_text(const char *at)
{
    const char *end = at + (*at == '-');
    if (!json_is_digit(*end))
        return (struct text){at, 0};
    end = after_digits(end);
    if (*end == '.')
        end = after_digits(end + 1);
    if ((*end | 0x20) == 'e' && json_is_digit(end[1 + (end[1] == '-' || end[1] == '+')]))
        end = after_digits(end + 2);
    return (struct text){at, (size_t)(end - at)};
}

/* The number is `digits` times ten to the `exponent`, with digits past the 36th dropped. */
struct decimal {
    unsigned __int128 digits;
    int exponent;
    bool is_negative;
    bool is_integer;
};

static struct decimal decimal_of(struct text number)
{
    const unsigned __int128 most = (unsigned __int128)1000000000000000000U * 1000000000000000000U;
    const char *end = number.data + number.size;
    struct decimal decimal = {.is_negative = number.data[0] == '-', .is_integer = true};
    const char *at = number.data + decimal.is_negative;
    uint64_t leading = 0;
    at = json_add_digits(at, MIN((size_t)(end - at), 19), &leading);
    decimal.digits = leading;
    for (; at < end && (*at | 0x20) != 'e'; at++) {
        bool fits = decimal.digits < most;
        if (*at == '.')
            decimal.is_integer = false;
        else if (fits)
            decimal.digits = decimal.digits * 10 + (unsigned)(*at - '0');
        if (*at != '.')
            decimal.exponent += (int)!fits - (int)!decimal.is_integer;
    }
    if (at < end) {
        long power = strtol(at + 1, NULL, 10);
        decimal.exponent += (int)CLAMP(power, -100000, 100000);
        decimal.is_integer = false;
    }
    return decimal;
}

bool json_microseconds(struct text number, int64_t *nanoseconds)
{
    if (number.size == 0)
        return false;
    struct decimal decimal = decimal_of(number);
    unsigned __int128 size = decimal.digits;
    int exponent = CLAMP(decimal.exponent + 3, -40, 20);
    for (; exponent > 0 && size < JSON_LATEST_TIME; exponent--)
        size *= 10;
    for (; exponent < 0; exponent++)
        size = (size + (exponent == -1 ? 5 : 0)) / 10;
    if (size >= JSON_LATEST_TIME)
        return false;
    *nanoseconds = decimal.is_negative ? -(int64_t)size : (int64_t)size;
    return true;
}

int json_picoseconds_rounded_off(struct text number)
{
    struct decimal decimal = decimal_of(number);
    unsigned __int128 size = decimal.digits;
    int exponent = CLAMP(decimal.exponent + 6, -40, 3);
    for (; exponent < 0; exponent++)
        size /= 10;
    int rest = (int)(size % 1000);
    for (; exponent > 0; exponent--)
        rest = rest * 10 % 1000;
    rest -= rest >= 500 ? 1000 : 0;
    return decimal.is_negative ? -rest : rest;
}

/* Within these bounds both numbers are exact as doubles, so one division rounds rightly. */
static double double_of(struct text number, const struct decimal *decimal)
{
    static const double powers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    if (decimal->digits > LARGEST_SAFE_INTEGER || decimal->exponent > 0 ||
        -decimal->exponent >= (int)COUNT_OF(powers))
        return strtod(number.data, NULL);
    double size = (double)(int64_t)decimal->digits / powers[-decimal->exponent];
    return decimal->is_negative ? -size : size;
}

/* An integer that is too large for 64 bits stays text, so that no digit is lost. */
static bool read_number(struct json_scan *scan, struct text number, struct trace_arg *value)
{
    struct decimal decimal = decimal_of(number);
    scan->at += number.size;
    if (!decimal.is_integer) {
        value->type = ARG_DOUBLE;
        value->value = double_to_bits(double_of(number, &decimal));
    } else if (decimal.digits <= (uint64_t)INT64_MAX + decimal.is_negative) {
        uint64_t size = (uint64_t)decimal.digits;
        value->type = ARG_INT;
        value->value = (int64_t)(decimal.is_negative ? -size : size);
    } else {
        value->type = ARG_STRING;
        return keep(scan, number, &value->text);
    }
    return true;
}

static bool read_word(struct json_scan *scan, struct trace_arg *value)
{
    static const char *const literals[] = {"true", "false", "null"};
    for (size_t index = 0; index < COUNT_OF(literals); index++) {
        if (!starts_with(scan->at, literals[index]))
            continue;
        value->type = ARG_JSON;
        value->text = text_of(literals[index]);
        scan->at += value->text.size;
        return true;
    }
    const char *word = scan->at + (*scan->at == '-' || *scan->at == '+');
    if (strncasecmp(word, "nan", 3) != 0 && strncasecmp(word, "inf", 3) != 0)
        return false;
    value->type = ARG_DOUBLE;
    value->value = double_to_bits((*word | 0x20) == 'n' ? NAN
                                  : *scan->at == '-'    ? -INFINITY
                                                        : INFINITY);
    scan->at = word + (strncasecmp(word, "infinity", 8) == 0 ? 8 : 3);
    scan->repairs |= 1U << REPAIR_BARE_NUMBER;
    return true;
}

/* ---- Lists and objects ---- */

static bool copy_string(struct json_scan *scan)
{
    const char *end = json_plain_end(scan->at + 1);
    if (*end == '"') {
        buffer_append(&scan->nested, scan->at, (size_t)(end + 1 - scan->at));
        scan->at = end + 1;
        return true;
    }
    if (!decode_string(scan))
        return false;
    json_append_string(&scan->nested, buffer_text(&scan->decoded));
    return true;
}

/* Numbers are written as an event's own arguments are, in a form that every viewer reads. */
static bool copy_scalar(struct json_scan *scan)
{
    const char *end = after_digits(scan->at);
    if (end > scan->at && end - scan->at < 16 && (*scan->at != '0' || end - scan->at == 1) &&
        (*end == ',' || *end == ']')) {
        buffer_append(&scan->nested, scan->at, (size_t)(end - scan->at));
        scan->at = end;
        return true;
    }
    struct trace_arg value = {0};
    size_t kept_size = scan->kept.size;
    if (!json_read_value(scan, &value))
        return false;
    if (value.type == ARG_INT)
        json_append_safe_integer(&scan->nested, value.value);
    else if (value.type == ARG_DOUBLE)
        json_append_safe_double(&scan->nested, bits_to_double(value.value));
    else if (value.type == ARG_STRING)
        json_append_string(&scan->nested, value.text);
    else
        buffer_append(&scan->nested, value.text.data, value.text.size);
    scan->kept.size = kept_size;
    return true;
}

static bool copy_key(struct json_scan *scan)
{
    if (json_peek(scan) != '"' || !copy_string(scan) || !json_take(scan, ':'))
        return false;
    buffer_append_byte(&scan->nested, ':');
    return true;
}

static bool copy_value(struct json_scan *scan, int depth)
{
    char opening = json_peek(scan);
    if (opening != '[' && opening != '{')
        return opening == '"' ? copy_string(scan) : copy_scalar(scan);
    char closing = opening == '[' ? ']' : '}';
    buffer_append_byte(&scan->nested, *scan->at++);
    for (bool has_more = json_peek(scan) != closing; has_more;) {
        if (depth == MAX_NESTING || (opening == '{' && !copy_key(scan)) ||
            !copy_value(scan, depth + 1))
            return false;
        has_more = json_has_next(scan, closing);
        if (has_more)
            buffer_append_byte(&scan->nested, ',');
    }
    buffer_append_byte(&scan->nested, closing);
    return json_take(scan, closing);
}

bool json_read_value(struct json_scan *scan, struct trace_arg *value)
{
    char first = json_peek(scan);
    if (first == '"') {
        value->type = ARG_STRING;
        return json_read_string(scan, &value->text);
    }
    uint64_t integer = 0;
    const char *end = json_add_digits(scan->at, 18, &integer);
    if (end > scan->at && json_ends_value(*end)) {
        value->type = ARG_INT;
        value->value = (int64_t)integer;
        scan->at = end;
        return true;
    }
    if (first != '[' && first != '{') {
        struct text number = json_number_text(scan->at);
        return number.size > 0 ? read_number(scan, number, value) : read_word(scan, value);
    }
    buffer_clear(&scan->nested);
    if (!copy_value(scan, 0) || scan->nested.failed)
        return false;
    /* Once it is cut, it is no longer JSON. */
    value->type = scan->nested.size > MAX_STRING_SIZE ? ARG_STRING : ARG_JSON;
    return keep(scan, buffer_text(&scan->nested), &value->text);
}
