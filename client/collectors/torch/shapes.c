#include "client/collectors/torch/shapes.h"

#include "client/collectors/torch/values.h"
#include "client/include/profd_python.h"

#include <string.h>

enum {
    LONGEST_LIST = 16,
    LONGEST_TEXT = 2048,
    /* For what is added after the last look at the length: a number, or a list of empty shapes. */
    SPARE = 256,
};

/* Each function adds to the text at `end`, and returns its new end. An item ends in a comma. */

static NOINLINE char *add_large_number(char *end, int64_t number)
{
    char digits[20];
    size_t count = 0;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        digits[count++] = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (number < 0)
        *end++ = '-';
    while (count > 0)
        *end++ = digits[--count];
    *end++ = ',';
    return end;
}

/* With no branch on its length, which a processor would often guess wrong. */
static inline char *add_number(char *end, int64_t number)
{
    if (UNLIKELY(number < 0 || number > 9999 || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__))
        return add_large_number(end, number);
    uint32_t value = (uint32_t)number;
    uint64_t digits =
        value / 1000 | value / 100 % 10 << 8 | value / 10 % 10 << 16 | value % 10 << 24;
    unsigned zeros = (unsigned)__builtin_ctzll(digits | 1U << 24) / 8;
    uint64_t text = (digits + 0x30303030 + ((uint64_t)',' << 32)) >> 8 * zeros;
    memcpy(end, &text, sizeof text);
    return end + strlen("9999,") - zeros;
}

static char *close_list(char *end)
{
    end -= end[-1] == ',';
    *end++ = ']';
    *end++ = ',';
    return end;
}

static char *add_tensor(char *end, const char *limit, const struct tensor *tensor)
{
    if (tensor && tensor_lacks_sizes(tensor))
        return mempcpy(end, "null,", strlen("null,"));
    struct sizes sizes = tensor ? tensor_sizes(tensor) : (struct sizes){0};
    *end++ = '[';
    for (size_t index = 0; index < sizes.count && end <= limit; index++)
        end = add_number(end, sizes.items[index]);
    return close_list(end);
}

/* Anything but a list of tensors is empty. */
static char *add_list(char *end, const char *limit, struct values list)
{
    char *start = end;
    *end++ = '[';
    for (size_t index = 0; index < MIN(list.count, LONGEST_LIST); index++) {
        if (!value_is_tensor(&list.items[index]))
            return close_list(start + 1);
        end = add_tensor(end, limit, value_tensor(&list.items[index]));
    }
    return close_list(end);
}

void shapes_describe(const struct call *call)
{
    struct values inputs = call_inputs(call);
    if (inputs.count == 0 || !profd_collector_is_recording())
        return;
    char text[LONGEST_TEXT + SPARE];
    const char *limit = text + LONGEST_TEXT;
    const struct tensor *first = NULL;
    char *end = text;
    *end++ = '[';
    for (size_t index = 0; index < inputs.count && end <= limit; index++) {
        const struct value *input = &inputs.items[index];
        if (value_is_tensor(input)) {
            first = first ? first : value_tensor(input);
            end = add_tensor(end, limit, value_tensor(input));
        } else {
            end = add_list(end, limit, value_items(input));
        }
    }
    close_list(end)[-1] = '\0';
    profd_arg_string("shapes", text);
    const struct element_type *type = first ? tensor_type(first) : NULL;
    if (type)
        profd_arg_string("dtype", type->name);
    else if (first)
        profd_collector_lose_args(1);
}
