#include "client/collectors/nvtx/wide.h"

#include "common/utf8.h"

#include <errno.h>
#include <wchar.h>

enum {
    MAX_CHARACTER_SIZE = 4,
    REPLACEMENT_CHARACTER = 0xfffd,
};

static size_t encode(uint32_t code, char *output)
{
    static const uint8_t first_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
    if (code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        code = REPLACEMENT_CHARACTER;
    size_t following = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t index = following; index > 0; index--) {
        output[index] = (char)(0x80 | (code & 0x3f));
        code >>= 6;
    }
    output[0] = (char)(first_bits[following] | code);
    return following + 1;
}

const char *narrow(struct narrowed *room, const wchar_t *wide)
{
    if (!wide)
        return NULL;
    const size_t few = (sizeof room->small - sizeof UTF8_CUT_MARK) / MAX_CHARACTER_SIZE;
    size_t count = wcsnlen(wide, LONGEST_TEXT);
    if (count > few) {
        int saved_errno = errno;
        room->allocated = malloc(count * MAX_CHARACTER_SIZE + 1);
        errno = saved_errno;
    }
    char *output = room->allocated ? room->allocated : room->small;
    size_t kept = room->allocated ? count : MIN(count, few);
    size_t size = 0;
    for (size_t index = 0; index < kept; index++)
        size += encode((uint32_t)wide[index], output + size);
    output[size] = '\0';
    if (kept < count)
        memcpy(output + size, UTF8_CUT_MARK, sizeof UTF8_CUT_MARK);
    return output;
}

void narrowed_free(struct narrowed *room)
{
    if (!room->allocated)
        return;
    int saved_errno = errno;
    free(room->allocated);
    errno = saved_errno;
}
