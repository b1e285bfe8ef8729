#include "common/json.h"

#include "common/utf8.h"

#include <math.h>
#include <stdio.h>

static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                            "25262728293031323334353637383940414243444546474849"
                            "50515253545556575859606162636465666768697071727374"
                            "75767778798081828384858687888990919293949596979899";

static inline char *write_pair(char *output, size_t value)
{
    return (char *)memcpy(output, pairs + 2 * value, 2) + 2;
}

static inline char *write_below_100(char *output, uint32_t value)
{
    if (value >= 10)
        return write_pair(output, value);
    *output = (char)('0' + value);
    return output + 1;
}

char *decimal_write(char *output, uint64_t value)
{
    if (value >= 10000) {
        uint32_t last = (uint32_t)(value % 10000);
        output = value < 1000000 ? write_below_100(output, (uint32_t)(value / 10000))
                                 : decimal_write(output, value / 10000);
        return write_pair(write_pair(output, last / 100), last % 100);
    }
    if (value < 100)
        return write_below_100(output, (uint32_t)value);
    return write_pair(write_below_100(output, (uint32_t)value / 100), (uint32_t)value % 100);
}

/* Most measured values have few decimals, and printf takes a microsecond to find that out. Dividing
 * two exact numbers rounds as reading their quotient does. */
static bool append_short_double(struct buffer *output, double value)
{
    const uint64_t million = 1000000;
    double size = fabs(value);
    if (!(size < 1e9) || (size < 1e-4 && size > 0))
        return false;
    uint64_t millionths = (uint64_t)(size * (double)million + 0.5);
    if ((double)millionths / (double)million != size || !buffer_reserve(output, DECIMAL_MAX_SIZE))
        return false;
    char *place = output->data + output->size;
    if (signbit(value))
        *place++ = '-';
    char *point = decimal_write(place, millionths / million);
    char *end = decimal_write(point, million + millionths % million);
    *point = '.';
    while (end > point + 2 && end[-1] == '0')
        end--;
    output->size = (size_t)(end - output->data);
    return true;
}

void decimal_append_double(struct buffer *output, double value)
{
    if (append_short_double(output, value))
        return;
    char digits[40];
    for (int precision = 15; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (strtod(digits, NULL) == value)
            break;
    }
    /* The program that loaded the SQLite extension may have chosen a decimal comma. */
    char *comma = strchr(digits, ',');
    if (comma)
        *comma = '.';
    buffer_append_string(output, digits);
    if (!strpbrk(digits, ".en"))
        buffer_append_string(output, ".0");
}

static void append_escape(struct buffer *output, unsigned char byte)
{
    if (byte == '"' || byte == '\\')
        buffer_printf(output, "\\%c", byte);
    else if (byte == '\n')
        buffer_append_string(output, "\\n");
    else if (byte == '\t')
        buffer_append_string(output, "\\t");
    else if (byte < 0x80)
        buffer_printf(output, "\\u%04x", byte);
    else
        buffer_append_string(output, "\xef\xbf\xbd");
}

void json_append_string(struct buffer *output, struct text text)
{
    buffer_append_byte(output, '"');
    size_t written = 0;
    for (size_t at = 0; at < text.size;) {
        unsigned char byte = (unsigned char)text.data[at];
        size_t plain = byte >= ' ' && byte != 0x7f && byte != '"' && byte != '\\';
        if (byte >= 0x80)
            plain = utf8_character_size((struct text){text.data + at, text.size - at});
        at += plain;
        if (plain == 0) {
            buffer_append(output, text.data + written, at - written);
            append_escape(output, byte);
            written = ++at;
        }
    }
    if (written < text.size)
        buffer_append(output, text.data + written, text.size - written);
    buffer_append_byte(output, '"');
}

void json_append_integer(struct buffer *output, int64_t value)
{
    if (!buffer_reserve(output, DECIMAL_MAX_SIZE))
        return;
    char *end = output->data + output->size;
    if (value < 0)
        *end++ = '-';
    end = decimal_write(end, value < 0 ? -(uint64_t)value : (uint64_t)value);
    output->size = (size_t)(end - output->data);
}

void json_append_safe_integer(struct buffer *output, int64_t value)
{
    bool quoted = value > JSON_LARGEST_EXACT || value < -JSON_LARGEST_EXACT;
    if (quoted)
        buffer_append_byte(output, '"');
    json_append_integer(output, value);
    if (quoted)
        buffer_append_byte(output, '"');
}

void json_append_double(struct buffer *output, double value)
{
    if (isnan(value))
        buffer_append_string(output, "\"NaN\"");
    else if (isinf(value))
        buffer_append_string(output, value > 0 ? "\"Infinity\"" : "\"-Infinity\"");
    else
        decimal_append_double(output, value);
}

void json_append_safe_double(struct buffer *output, double value)
{
    const char *quote = fpclassify(value) == FP_SUBNORMAL ? "\"" : "";
    buffer_append_string(output, quote);
    json_append_double(output, value);
    buffer_append_string(output, quote);
}
