/* Only what protobuf libraries usually write is read here. Anything else is left to protobuf-c. */
#include "proto/wire/batch_unpack.h"

#include "common/varint.h"

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_SIZED = 2,
};

enum {
    FIELD_BATCH = 2,
    FIELD_COMMIT_NOW = 3,
    MAX_FIELDS = 32,
};

static bool unpack_message(struct message_arena *arena, ProtobufCMessage *message,
                           struct text body);

/* ---- Packed columns ---- */

static void widen_bytes(uint32_t *restrict values, const uint8_t *restrict bytes, size_t count)
{
    enum {
        BLOCK = 16
    };
    size_t index = 0;
    /* A fixed length is what gets the inner loop vectorised. */
    for (; index + BLOCK <= count; index += BLOCK) {
        for (size_t within = 0; within < BLOCK; within++)
            values[index + within] = bytes[index + within];
    }
    for (; index < count; index++)
        values[index] = bytes[index];
}

static void *unpack_column(struct message_arena *arena, ProtobufCType type, struct text column,
                           size_t *count_out)
{
    const uint8_t *at = (const uint8_t *)column.data;
    if (column.size == 0 || at[column.size - 1] >= 0x80)
        return NULL;
    size_t count = *count_out = varint_count(column);
    bool is_narrow = type == PROTOBUF_C_TYPE_UINT32 || type == PROTOBUF_C_TYPE_SINT32;
    void *values =
        message_arena_allocate(arena, count * (is_narrow ? sizeof(uint32_t) : sizeof(uint64_t)));
    if (!values)
        return NULL;
    bool is_too_long = false;
    if (type == PROTOBUF_C_TYPE_UINT32 && count == column.size) {
        widen_bytes(values, at, count);
    } else if (type == PROTOBUF_C_TYPE_UINT32) {
        for (size_t index = 0; index < count; index++)
            ((uint32_t *)values)[index] = (uint32_t)varint_take(&at, &is_too_long);
    } else if (type == PROTOBUF_C_TYPE_SINT32) {
        for (size_t index = 0; index < count; index++)
            ((int32_t *)values)[index] =
                (int32_t)unzigzag((uint32_t)varint_take(&at, &is_too_long));
    } else if (type == PROTOBUF_C_TYPE_UINT64) {
        for (size_t index = 0; index < count; index++)
            ((uint64_t *)values)[index] = varint_take(&at, &is_too_long);
    } else {
        for (size_t index = 0; index < count; index++)
            ((uint64_t *)values)[index] = unzigzag(varint_take(&at, &is_too_long));
    }
    return is_too_long ? NULL : values;
}

/* ---- Messages ---- */

struct field {
    const ProtobufCFieldDescriptor *descriptor;
    enum wire_type wire_type;
    uint64_t number;
    struct text bytes;
};

/* The messages that are read here number their fields from 1 without gaps. */
static bool read_field(struct byte_reader *input, const ProtobufCMessageDescriptor *type,
                       struct field *field)
{
    const uint8_t *start = input->at;
    uint64_t key = varint_read(input);
    uint64_t index = (key >> 3) - 1;
    if (input->at - start > 2 || index >= MIN(type->n_fields, MAX_FIELDS) ||
        type->fields[index].id != index + 1)
        return false;
    field->descriptor = &type->fields[index];
    field->wire_type = (enum wire_type)(key & 7);
    start = input->at;
    if (field->wire_type == WIRE_VARINT) {
        field->number = varint_read(input);
        return !input->failed;
    }
    field->bytes = sized_bytes_read(input);
    return field->wire_type == WIRE_SIZED && !input->failed &&
           (const uint8_t *)field->bytes.data - start <= 4;
}

static void *member_of(ProtobufCMessage *message, size_t offset)
{
    return (char *)message + offset;
}

static void *unpack_part(struct message_arena *arena, const ProtobufCMessageDescriptor *type,
                         struct text body)
{
    if (type != &profd__thread__descriptor && type != &profd__gpu__descriptor &&
        type != &profd__packed_spans__descriptor)
        return frame_unpack(arena, type, body);
    ProtobufCMessage *part = message_arena_allocate(arena, type->sizeof_message);
    if (!part)
        return NULL;
    protobuf_c_message_init(type, part);
    return unpack_message(arena, part, body) ? part : NULL;
}

static bool set_number(const struct field *field, void *member)
{
    ProtobufCType type = field->descriptor->type;
    if (type == PROTOBUF_C_TYPE_UINT64)
        *(uint64_t *)member = field->number;
    else if (type == PROTOBUF_C_TYPE_UINT32 || type == PROTOBUF_C_TYPE_ENUM)
        *(uint32_t *)member = (uint32_t)field->number;
    else if (type == PROTOBUF_C_TYPE_BOOL && field->number <= 1)
        *(protobuf_c_boolean *)member = (protobuf_c_boolean)field->number;
    else
        return false;
    return true;
}

static bool set_sized(struct message_arena *arena, const struct field *field, void *member)
{
    const ProtobufCFieldDescriptor *descriptor = field->descriptor;
    if (descriptor->type == PROTOBUF_C_TYPE_BYTES) {
        *(ProtobufCBinaryData *)member = bytes_of_text(field->bytes);
        return true;
    }
    if (descriptor->type == PROTOBUF_C_TYPE_STRING) {
        *(char **)member = message_arena_string(arena, field->bytes);
        return *(char **)member != NULL;
    }
    if (descriptor->type != PROTOBUF_C_TYPE_MESSAGE)
        return false;
    *(void **)member = unpack_part(arena, descriptor->descriptor, field->bytes);
    return *(void **)member != NULL;
}

/* `total` is how often the field is in the message. */
static bool set_field(struct message_arena *arena, ProtobufCMessage *message,
                      const struct field *field, size_t total)
{
    const ProtobufCFieldDescriptor *descriptor = field->descriptor;
    void *member = member_of(message, descriptor->offset);
    if (descriptor->label != PROTOBUF_C_LABEL_REPEATED)
        return total == 1 && (field->wire_type == WIRE_VARINT ? set_number(field, member)
                                                              : set_sized(arena, field, member));
    if (field->wire_type != WIRE_SIZED)
        return false;
    size_t *count = member_of(message, descriptor->quantifier_offset);
    void **items = member;
    if (field_is_column(descriptor)) {
        *items = total == 1 ? unpack_column(arena, descriptor->type, field->bytes, count) : NULL;
        return *items != NULL;
    }
    size_t size =
        descriptor->type == PROTOBUF_C_TYPE_BYTES ? sizeof(ProtobufCBinaryData) : sizeof(void *);
    if (*count == 0)
        *items = message_arena_allocate(arena, total * size);
    return *items && set_sized(arena, field, (char *)*items + (*count)++ * size);
}

/* A batch has a string for each name, so those that follow the first and are short get a loop of
 * their own. Returns how many there were, and lists them unless `strings` is NULL. */
static size_t read_more_strings(struct byte_reader *input, const struct field *field,
                                ProtobufCBinaryData *strings)
{
    const unsigned key = field->descriptor->id << 3 | WIRE_SIZED;
    const uint8_t *at = input->at;
    size_t count = 0;
    for (; input->end - at >= 2 && at[0] == key && (key | at[1]) < 0x80 &&
           at[1] <= input->end - at - 2;
         at += 2 + at[1], count++) {
        if (strings)
            strings[count] = (ProtobufCBinaryData){at[1], (uint8_t *)at + 2};
    }
    input->at = at;
    return count;
}

static bool unpack_message(struct message_arena *arena, ProtobufCMessage *message, struct text body)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    uint32_t totals[MAX_FIELDS] = {0};
    struct field field = {0};
    for (struct byte_reader input = byte_reader_of(body); input.at < input.end;) {
        if (!read_field(&input, type, &field))
            return false;
        size_t more =
            field_is_strings(field.descriptor) ? read_more_strings(&input, &field, NULL) : 0;
        totals[field.descriptor - type->fields] += 1 + (uint32_t)more;
    }
    for (struct byte_reader input = byte_reader_of(body); input.at < input.end;) {
        if (!read_field(&input, type, &field) ||
            !set_field(arena, message, &field, totals[field.descriptor - type->fields]))
            return false;
        if (field_is_strings(field.descriptor)) {
            ProtobufCBinaryData **strings = member_of(message, field.descriptor->offset);
            size_t *count = member_of(message, field.descriptor->quantifier_offset);
            *count += read_more_strings(&input, &field, *strings + *count);
        }
    }
    return true;
}

static Profd__ToDaemon *unpack_usual(struct message_arena *arena, struct text body)
{
    struct byte_reader input = byte_reader_of(body);
    struct field field = {0};
    if (!read_field(&input, &profd__to_daemon__descriptor, &field) || input.at != input.end ||
        field.descriptor->id != FIELD_BATCH || field.wire_type != WIRE_SIZED)
        return NULL;
    struct {
        Profd__ToDaemon message;
        Profd__Batch batch;
    } *both = message_arena_allocate(arena, sizeof *both);
    if (!both)
        return NULL;
    profd__to_daemon__init(&both->message);
    profd__batch__init(&both->batch);
    both->message.message_case = PROFD__TO_DAEMON__MESSAGE_BATCH;
    both->message.batch = &both->batch;
    return unpack_message(arena, &both->batch.base, field.bytes) ? &both->message : NULL;
}

Profd__ToDaemon *batch_unpack(struct message_arena *arena, struct text body)
{
    Profd__ToDaemon *message = unpack_usual(arena, body);
    if (message)
        return message;
    message_arena_free(arena);
    return frame_unpack(arena, &profd__to_daemon__descriptor, body);
}

bool batch_is_urgent(struct text body)
{
    struct byte_reader input = byte_reader_of(body);
    struct field field = {0};
    if (!read_field(&input, &profd__to_daemon__descriptor, &field) || field.bytes.size == 0)
        return false;
    input = byte_reader_of(field.bytes);
    for (int count = 0; count < FIELD_COMMIT_NOW; count++) {
        if (!read_field(&input, &profd__batch__descriptor, &field))
            break;
        if (field.descriptor->id == FIELD_COMMIT_NOW)
            return field.number != 0;
    }
    return false;
}
