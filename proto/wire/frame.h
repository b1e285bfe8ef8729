/* Framing: a 32-bit little-endian size, then one protobuf message. */
#pragma once

#include "common/buffer.h"
#include "proto/profd.pb-c.h"
#include "proto/wire/wire_limits.h"

enum {
    FRAME_HEADER_SIZE = 4
};

/* TO_DAEMON(HELLO, .hello = &hello) is a whole message. */
#define TO_DAEMON(which, ...)                                                                      \
    ((Profd__ToDaemon){PROTOBUF_C_MESSAGE_INIT(&profd__to_daemon__descriptor),                     \
                       PROFD__TO_DAEMON__MESSAGE_##which,                                          \
                       {__VA_ARGS__}})

int frame_append(struct buffer *output, const ProtobufCMessage *message);

/* The size that a frame's header claims for its body. */
size_t frame_body_size(const void *header);

/* Finds the first frame's body: 1 if it is all there, 0 if not yet, -EMSGSIZE if too large. */
int frame_peek(struct text input, struct text *body);

/* Drops `size` bytes from the front of the input. */
void frame_consume(struct buffer *input, size_t size);

/* Holds unpacked messages, up to a fixed total: a small frame can claim to hold a great deal. */
struct message_arena {
    struct arena_block *blocks;
    size_t total;
    bool is_out_of_memory; /* so a failure to unpack may not be the sender's fault */
};

/* NULL if the bytes are no such message or need too much memory. It lives as long as the arena. */
void *frame_unpack(struct message_arena *arena, const ProtobufCMessageDescriptor *type,
                   struct text body);

void *message_arena_allocate(struct message_arena *arena, size_t size);

/* A copy with a NUL after it, or NULL. */
char *message_arena_string(struct message_arena *arena, struct text text);

void message_arena_free(struct message_arena *arena);

static inline struct text text_of_bytes(ProtobufCBinaryData bytes)
{
    return (struct text){bytes.len ? (const char *)bytes.data : "", bytes.len};
}

static inline ProtobufCBinaryData bytes_of_text(struct text text)
{
    return (ProtobufCBinaryData){text.size, (uint8_t *)text.data};
}

/* Whether it is a packed list of numbers, as a thread's columns are. */
static inline bool field_is_column(const ProtobufCFieldDescriptor *field)
{
    return field->label == PROTOBUF_C_LABEL_REPEATED &&
           (field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_UINT64 ||
            field->type == PROTOBUF_C_TYPE_SINT32 || field->type == PROTOBUF_C_TYPE_SINT64);
}

static inline bool field_is_strings(const ProtobufCFieldDescriptor *field)
{
    return field->label == PROTOBUF_C_LABEL_REPEATED && field->type == PROTOBUF_C_TYPE_BYTES;
}
