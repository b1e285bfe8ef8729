#include "proto/wire/frame.h"

#include <endian.h>
#include <errno.h>
#include <stdalign.h>

/* A full frame of one-byte numbers unpacks to eight times its size. */
#define ARENA_LIMIT ((size_t)MAX_FRAME_SIZE * 10)
#define ARENA_BLOCK_SIZE (8 * KIB)

struct arena_block {
    struct arena_block *next;
    size_t size;
    size_t used;
    alignas(max_align_t) char bytes[];
};

int frame_append(struct buffer *output, const ProtobufCMessage *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size > MAX_FRAME_SIZE)
        return -EMSGSIZE;
    if (!buffer_reserve(output, FRAME_HEADER_SIZE + size))
        return -ENOMEM;
    uint32_t header = htole32((uint32_t)size);
    buffer_append(output, &header, sizeof header);
    output->size += protobuf_c_message_pack(message, (uint8_t *)output->data + output->size);
    return 0;
}

size_t frame_body_size(const void *header)
{
    uint32_t size = 0;
    memcpy(&size, header, sizeof size);
    return le32toh(size);
}

int frame_peek(struct text input, struct text *body)
{
    if (input.size < FRAME_HEADER_SIZE)
        return 0;
    size_t size = frame_body_size(input.data);
    if (size > MAX_FRAME_SIZE)
        return -EMSGSIZE;
    if (input.size - FRAME_HEADER_SIZE < size)
        return 0;
    *body = (struct text){input.data + FRAME_HEADER_SIZE, size};
    return 1;
}

void frame_consume(struct buffer *input, size_t size)
{
    if (size < input->size)
        memmove(input->data, input->data + size, input->size - size);
    input->size -= size;
}

static void *arena_allocate(void *context, size_t size)
{
    struct message_arena *arena = context;
    size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    struct arena_block *block = arena->blocks;
    if (!block || block->size - block->used < size) {
        size_t block_size = MAX(size, ARENA_BLOCK_SIZE);
        if (block_size > ARENA_LIMIT - arena->total)
            return NULL;
        block = malloc(sizeof *block + block_size);
        arena->is_out_of_memory = !block;
        if (!block)
            return NULL;
        *block = (struct arena_block){.next = arena->blocks, .size = block_size};
        arena->blocks = block;
        arena->total += block_size;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

void *message_arena_allocate(struct message_arena *arena, size_t size)
{
    return arena_allocate(arena, size);
}

char *message_arena_string(struct message_arena *arena, struct text text)
{
    char *string = arena_allocate(arena, text.size + 1);
    if (string)
        *(char *)mempcpy(string, text.data, text.size) = '\0';
    return string;
}

static void arena_keep(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

void *frame_unpack(struct message_arena *arena, const ProtobufCMessageDescriptor *type,
                   struct text body)
{
    ProtobufCAllocator allocator = {arena_allocate, arena_keep, arena};
    return protobuf_c_message_unpack(type, &allocator, body.size, (const uint8_t *)body.data);
}

void message_arena_free(struct message_arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    arena->total = 0;
}
