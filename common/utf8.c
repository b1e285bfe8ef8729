#include "common/utf8.h"

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

static size_t decode(struct text text, uint32_t *code_point)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    unsigned char lead = (unsigned char)text.data[0];
    *code_point = lead;
    if (lead < 0x80)
        return 1;
    if (lead < 0xc0 || lead >= 0xf8)
        return 0;
    size_t size = 2 + (size_t)(lead >= 0xe0) + (size_t)(lead >= 0xf0);
    if (size > text.size)
        return 0;
    uint32_t value = lead & (0x7fU >> size);
    for (size_t index = 1; index < size; index++) {
        if (!is_continuation(text.data[index]))
            return 0;
        value = value << 6 | ((unsigned char)text.data[index] & 0x3f);
    }
    if (value < least[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *code_point = value;
    return size;
}

static struct text skip(struct text text, size_t size)
{
    return (struct text){text.data + size, text.size - size};
}

size_t utf8_character_size(struct text text)
{
    uint32_t code_point = 0;
    return text.size > 0 ? decode(text, &code_point) : 0;
}

bool utf8_is_valid(struct text text)
{
    /* The last word may overlap the one before it. */
    for (uint64_t word = 0; text.size >= sizeof word;
         text = skip(text, MIN(sizeof word, text.size - sizeof word))) {
        memcpy(&word, text.data, sizeof word);
        if (word & 0x8080808080808080U)
            break;
        if (text.size == sizeof word)
            return true;
    }
    while (text.size > 0) {
        size_t size = (unsigned char)text.data[0] < 0x80 ? 1 : utf8_character_size(text);
        if (size == 0)
            return false;
        text = skip(text, size);
    }
    return true;
}

void utf8_append_repaired(struct buffer *output, struct text text)
{
    while (text.size > 0) {
        size_t size = utf8_character_size(text);
        if (size > 0)
            buffer_append(output, text.data, size);
        else
            buffer_append_string(output, "\xef\xbf\xbd");
        text = skip(text, MAX(size, 1));
    }
}

static bool reorders_or_controls(uint32_t code_point)
{
    return (code_point >= 0x80 && code_point < 0xa0) ||
           (code_point >= 0x2028 && code_point <= 0x202e) ||
           (code_point >= 0x2066 && code_point <= 0x2069);
}

void utf8_append_printable(struct buffer *output, struct text text)
{
    while (text.size > 0) {
        uint32_t code_point = 0;
        size_t size = decode(text, &code_point);
        if (code_point == '\n')
            buffer_append_string(output, "\\n");
        else if (code_point == '\t')
            buffer_append_string(output, "\\t");
        else if (size == 0 || code_point < ' ' || code_point == 0x7f)
            buffer_printf(output, "\\x%02x", code_point);
        else if (reorders_or_controls(code_point))
            buffer_printf(output, "\\u%04x", code_point);
        else
            buffer_append(output, text.data, size);
        text = skip(text, MAX(size, 1));
    }
}

struct cut_text utf8_cut(struct text text, size_t limit)
{
    if (text.size <= limit)
        return (struct cut_text){text, text.size};
    size_t kept = limit - UTF8_CUT_MARK_SIZE;
    for (int step = 0; step < 3 && kept > 0 && is_continuation(text.data[kept]); step++)
        kept--;
    return (struct cut_text){{text.data, kept}, kept + UTF8_CUT_MARK_SIZE};
}

void utf8_copy_repaired(char *destination, size_t size, struct text text)
{
    destination[0] = '\0';
    if (size <= UTF8_CUT_MARK_SIZE)
        return;
    AUTO_BUFFER repaired = {0};
    utf8_append_repaired(&repaired, (struct text){text.data, MIN(text.size, size)});
    struct cut_text cut = utf8_cut(buffer_text(&repaired), size - 1);
    utf8_copy_cut(destination, cut);
    destination[cut.size] = '\0';
}
