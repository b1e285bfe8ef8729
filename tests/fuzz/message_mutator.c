#include "tests/fuzz/message_mutator.h"

#include "tests/fuzz/fuzz.h"

#include <stdalign.h>

enum {
    MAX_ADDED_TEXT = 64
};

/* A repeated field, or the bytes of one that has a byte for each event. */
struct column {
    char **items;
    size_t *count;
    size_t item_size;
};

static alignas(max_align_t) char scratch[4 * MIB];
static size_t scratch_used;

static void *scratch_copy(const void *data, size_t size, size_t extra)
{
    char *copy = scratch + scratch_used;
    scratch_used += (size + extra + alignof(max_align_t)) & ~(alignof(max_align_t) - 1);
    REQUIRE(scratch_used <= sizeof scratch);
    memset(copy, 0, size + extra);
    return size > 0 ? memcpy(copy, data, size) : copy;
}

static size_t random_below(unsigned *seed, size_t limit)
{
    return (size_t)rand_r(seed) % limit;
}

static size_t size_of_item(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_SINT64:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    default:
        return sizeof(uint32_t);
    }
}

/* ---- Values ---- */

static uint64_t mutated_number(uint64_t number, unsigned *seed)
{
    switch (random_below(seed, 6)) {
    case 0:
        return random_below(seed, 12);
    case 1:
        return number + random_below(seed, 5) - 2;
    case 2:
        return number + random_below(seed, 4001) - 2000;
    case 3:
        return ((uint64_t)1 << random_below(seed, 64)) - random_below(seed, 2);
    case 4:
        return -number;
    default:
        LLVMFuzzerMutate((uint8_t *)&number, sizeof number, sizeof number);
        return number;
    }
}

static void mutate_number(void *place, size_t size, unsigned *seed)
{
    uint64_t number = 0;
    memcpy(&number, place, size);
    number = mutated_number(number, seed);
    memcpy(place, &number, size);
}

static ProtobufCBinaryData mutated_text(struct text text)
{
    uint8_t *copy = scratch_copy(text.data, text.size, MAX_ADDED_TEXT + 1);
    size_t size = LLVMFuzzerMutate(copy, text.size, text.size + MAX_ADDED_TEXT);
    copy[size] = '\0';
    return (ProtobufCBinaryData){size, copy};
}

static ProtobufCMessage *new_message(const ProtobufCMessageDescriptor *type)
{
    ProtobufCMessage *message = scratch_copy(NULL, 0, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

/* ---- Rows ---- */

static bool is_column(const ProtobufCFieldDescriptor *field)
{
    return field->label == PROTOBUF_C_LABEL_REPEATED ||
           (field->type == PROTOBUF_C_TYPE_BYTES && strchr(field->name, '_'));
}

static struct column column_of(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    void *place = (char *)message + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return (struct column){place, (size_t *)((char *)message + field->quantifier_offset),
                               size_of_item(field->type)};
    ProtobufCBinaryData *bytes = place;
    return (struct column){(char **)&bytes->data, &bytes->len, 1};
}

/* In an empty column, the new row is blank. */
static void repeat_row(struct column column, const ProtobufCFieldDescriptor *field, size_t row)
{
    size_t size = column.item_size;
    char *items = scratch_copy(*column.items, *column.count * size, size);
    if (row < *column.count)
        memmove(items + (row + 1) * size, items + row * size, (*column.count - row) * size);
    else if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        ((ProtobufCMessage **)items)[*column.count] = new_message(field->descriptor);
    else if (field->type == PROTOBUF_C_TYPE_STRING)
        ((const char **)items)[*column.count] = "";
    *column.items = items;
    ++*column.count;
}

static void remove_row(struct column column, size_t row)
{
    if (row >= *column.count)
        return;
    char *item = *column.items + row * column.item_size;
    memmove(item, item + column.item_size, (--*column.count - row) * column.item_size);
}

/* Columns that share a prefix change together. */
static void change_rows(ProtobufCMessage *message, const char *name, size_t row, bool is_removal)
{
    for (size_t index = 0; index < message->descriptor->n_fields; index++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[index];
        if (!is_column(field) || strncmp(field->name, name, strcspn(name, "_") + 1) != 0)
            continue;
        if (is_removal)
            remove_row(column_of(message, field), row);
        else
            repeat_row(column_of(message, field), field, row);
    }
}

/* ---- Fields ---- */

/* These return the message within, if that is where the change must be made. */
static ProtobufCMessage *mutate_value(void *place, const ProtobufCFieldDescriptor *field,
                                      size_t size, unsigned *seed)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        ProtobufCMessage **inner = place;
        *inner = *inner ? *inner : new_message(field->descriptor);
        return *inner;
    }
    if (field->type == PROTOBUF_C_TYPE_STRING)
        *(uint8_t **)place = mutated_text(text_of(*(char **)place)).data;
    else if (size == sizeof(ProtobufCBinaryData))
        *(ProtobufCBinaryData *)place = mutated_text(text_of_bytes(*(ProtobufCBinaryData *)place));
    else
        mutate_number(place, size, seed);
    return NULL;
}

static ProtobufCMessage *mutate_field(ProtobufCMessage *message,
                                      const ProtobufCFieldDescriptor *field, unsigned *seed)
{
    if (!is_column(field))
        return mutate_value((char *)message + field->offset, field, size_of_item(field->type),
                            seed);
    struct column column = column_of(message, field);
    size_t row = random_below(seed, MAX(*column.count, 1));
    if (*column.count > 0 && random_below(seed, 5) > 0)
        return mutate_value(*column.items + row * column.item_size, field, column.item_size, seed);
    change_rows(message, field->name, row, random_below(seed, 3) == 0);
    return NULL;
}

/* Most of a batch is in its threads. */
static const ProtobufCFieldDescriptor *choose_field(const ProtobufCMessageDescriptor *type,
                                                    unsigned *seed)
{
    if (type == &profd__batch__descriptor && random_below(seed, 3) > 0)
        return protobuf_c_message_descriptor_get_field_by_name(type, "threads");
    return &type->fields[random_below(seed, type->n_fields)];
}

void message_mutate(ProtobufCMessage *message, unsigned *seed)
{
    scratch_used = 0;
    while (message)
        message = mutate_field(message, choose_field(message->descriptor, seed), seed);
}
