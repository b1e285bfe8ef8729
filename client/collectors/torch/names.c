#include "client/collectors/torch/names.h"

#include "common/text.h"

enum {
    MOST_PROBES = 16
};

#define GOLDEN_RATIO 0x9e3779b97f4a7c15U

_Alignas(64) char names_store[NAME_UNITS * NAME_UNIT];
static size_t used_units = 1;
static name_id places[16384];

static size_t hash_of_text(const char *text)
{
    size_t size = strlen(text);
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
    return (((head * GOLDEN_RATIO + middle) * GOLDEN_RATIO + tail + size) * GOLDEN_RATIO) >> 40;
}

/* 0 if the store is full. */
static name_id take_units(size_t count)
{
    size_t start = LOAD_RELAXED(used_units);
    while (count <= NAME_UNITS - start) {
        if (__atomic_compare_exchange_n(&used_units, &start, start + count, true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            return (name_id)start;
    }
    return 0;
}

/* Gives what is in the place afterwards, which may be another thread's name. */
static name_id fill(name_id *place, const char *text, bool is_lasting, bool is_backward)
{
    size_t size = is_lasting ? 0 : strlen(text) + 1;
    name_id made = take_units(1 + (size + NAME_UNIT - 1) / NAME_UNIT);
    if (made == 0)
        return 0;
    struct operator_name *name = (void *)&names_store[(size_t)made * NAME_UNIT];
    name->lasting = is_lasting ? text : NULL;
    name->handle = profd_name("cpu_op", text);
    name->is_nested = is_backward || strstr(text, "::");
    name->is_collective = starts_with(text, "c10d::");
    memcpy(name->text, text, size);
    name_id other = 0;
    return __atomic_compare_exchange_n(place, &other, made, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE)
               ? made
               : other;
}

name_id names_find(const char *text, bool is_in_schema, bool is_backward)
{
    /* A library may take its own operators away again, but nothing takes PyTorch's. */
    bool is_lasting = is_in_schema && starts_with(text, "aten::");
    size_t start = is_lasting ? ((uintptr_t)text * GOLDEN_RATIO) >> 40 : hash_of_text(text);
    for (size_t probe = 0; probe < MOST_PROBES; probe++) {
        name_id *place = &places[(start + probe) % COUNT_OF(places)];
        name_id known = LOAD_ACQUIRE(*place);
        known = known ? known : fill(place, text, is_lasting, is_backward);
        if (known == 0 || name_is(known, text))
            return known;
    }
    return 0;
}
