#include "client/analysis/diff/library_name.h"

#include <ctype.h>

#define DIGITS "0123456789"

enum {
    HASH_SIZE = 8
};

/* The file libopenblas-r0-15028c96.3.21.so has the name "libopenblas", the major version "0" and
 * the ending ".3.21.so". */
struct parts {
    struct text name;
    struct text major;
    const char *ending;
};

static bool is_ending(const char *text)
{
    return text[0] == '.' && (isdigit((unsigned char)text[1]) || strcmp(text, ".so") == 0 ||
                              starts_with(text, ".so.") || starts_with(text, ".cpython-") ||
                              starts_with(text, ".abi3."));
}

static bool ends_in_hash(struct text name)
{
    return name.size > HASH_SIZE + 1 && name.data[name.size - HASH_SIZE - 1] == '-' &&
           strspn(name.data + name.size - HASH_SIZE, DIGITS "abcdef") == HASH_SIZE;
}

static struct parts parts_of(const char *path)
{
    const char *file = basename(path);
    const char *ending = file + (file[0] != '\0');
    while (*ending && !is_ending(ending))
        ending++;
    struct text name = {file, (size_t)(ending - file)};
    while (ends_in_hash(name))
        name.size -= HASH_SIZE + 1;
    if (!ending[0] || !isdigit((unsigned char)ending[1]))
        return (struct parts){name, text_of(""), ending};
    size_t whole = name.size;
    while (name.size > 1 && isdigit((unsigned char)file[name.size - 1]))
        name.size--;
    struct text major = {file + name.size, whole - name.size};
    if (name.size > 2 && starts_with(file + name.size - 2, "-r"))
        name.size -= 2;
    else if (name.size > 1 && file[name.size - 1] == '-')
        name.size--;
    return (struct parts){name, major, ending};
}

struct text library_name(const char *path)
{
    return parts_of(path).name;
}

void library_append_version(struct buffer *version, const char *path)
{
    struct parts parts = parts_of(path);
    const char *rest = parts.ending + (starts_with(parts.ending, ".so.") ? strlen(".so") : 0);
    rest += parts.major.size == 0 && rest[0];
    size_t size = strspn(rest, DIGITS ".");
    while (size > 0 && rest[size - 1] == '.')
        size--;
    buffer_append(version, parts.major.data, parts.major.size);
    buffer_append(version, rest, size);
}
