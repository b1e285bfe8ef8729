#include "daemon/loop/utf8_frame.h"

#include "common/utf8.h"

#include <errno.h>

typedef bool string_visitor(char **string, struct message_arena *arena);

static size_t count_values(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    const void *quantifier = (const char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const size_t *)quantifier;
    return !(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
           *(const uint32_t *)quantifier == field->id;
}

/* Stops at the first string, at any depth, for which `visit` is false. */
static bool visit_strings(const ProtobufCMessage *message, string_visitor *visit,
                          struct message_arena *arena)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        bool is_string = field->type == PROTOBUF_C_TYPE_STRING;
        if (!is_string && field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        void *values = (char *)message + field->offset;
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            values = *(void **)values;
        for (size_t index = 0; index < count_values(message, field); index++) {
            char **string = (char **)values + index;
            ProtobufCMessage **part = (ProtobufCMessage **)values + index;
            if (is_string ? *string && !visit(string, arena)
                          : *part && !visit_strings(*part, visit, arena))
                return false;
        }
    }
    return true;
}

static bool is_valid(char **string, struct message_arena *arena)
{
    (void)arena;
    return utf8_is_valid(text_of(*string));
}

static bool repair(char **string, struct message_arena *arena)
{
    if (is_valid(string, arena))
        return true;
    AUTO_BUFFER repaired = {0};
    utf8_append_repaired(&repaired, text_of(*string));
    *string = repaired.failed ? NULL : message_arena_string(arena, buffer_text(&repaired));
    return *string != NULL;
}

int utf8_frame_append(struct buffer *output, const ProtobufCMessage *message)
{
    if (visit_strings(message, is_valid, NULL))
        return frame_append(output, message);
    /* The message points into the daemon's own state, so the repairs go into a copy. */
    AUTO_BUFFER frame = {0};
    int result = frame_append(&frame, message);
    if (result < 0)
        return result;
    CLEANUP(message_arena_free) struct message_arena arena = {0};
    struct text body = {frame.data + FRAME_HEADER_SIZE, frame.size - FRAME_HEADER_SIZE};
    ProtobufCMessage *copy = frame_unpack(&arena, message->descriptor, body);
    return copy && visit_strings(copy, repair, &arena) ? frame_append(output, copy) : -ENOMEM;
}
