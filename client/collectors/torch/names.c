#include "client/collectors/torch/names.h"

#include "common/text.h"

enum {
    MOST_PROBES = 8
};

/* Entries are never changed or freed, so that threads share them without a lock. */
static struct operator_name *names[8192];

static size_t hash_of(const char *text, size_t size)
{
    uint64_t head = 0;
    uint64_t tail = 0;
    uint64_t middle = 0;
    if (size >= sizeof head) {
        memcpy(&head, text, sizeof head);
        memcpy(&middle, text + (size - sizeof head) * 3 / 4, sizeof middle);
        memcpy(&tail, text + size - sizeof tail, sizeof tail);
    } else {
        memcpy(&head, text, size);
    }
    const uint64_t odd = 0x9e3779b97f4a7c15U;
    return (((head * odd + middle) * odd + tail + size) * odd) >> 40;
}

/* Gives what is in the place afterwards, which may be another thread's name. */
static struct operator_name *fill(struct operator_name **place, const char *text, bool is_backward)
{
    size_t size = strlen(text) + 1;
    struct operator_name *made = malloc(sizeof *made + size);
    if (!made)
        return NULL;
    made->handle = profd_name("cpu_op", text);
    made->is_nested = is_backward || strstr(text, "::");
    made->is_collective = starts_with(text, "c10d::");
    made->is_builtin = starts_with(text, "aten::");
    memcpy(made->text, text, size);
    struct operator_name *other = NULL;
    if (__atomic_compare_exchange_n(place, &other, made, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return made;
    free(made);
    return other;
}

const struct operator_name *names_find(const char *text, bool is_backward)
{
    size_t start = hash_of(text, strlen(text));
    for (size_t probe = 0; probe < MOST_PROBES; probe++) {
        struct operator_name **place = &names[(start + probe) % COUNT_OF(names)];
        struct operator_name *known = LOAD_ACQUIRE(*place);
        known = known ? known : fill(place, text, is_backward);
        if (!known || strcmp(known->text, text) == 0)
            return known;
    }
    return NULL;
}
