/* Copies a process's memory through the kernel, so that a wild address is an error and no fault. */
#pragma once

#include "common/buffer.h"
#include "common/descriptor.h"
#include "common/failure.h"

#include <sys/types.h>
#include <sys/uio.h>

enum {
    MEMORY_BLOCK_SIZE = 4096, /* no page is smaller, so a block is mapped whole or not at all */
    MEMORY_MAX_READ = 4 * MEMORY_BLOCK_SIZE,
};

struct python_memory {
    pid_t pid;    /* 0 for the caller's own process */
    pid_t caller; /* the thread that reads */
    int refusal;  /* a negative errno that no other address would avoid */
    char *landing;
    struct descriptor file; /* none unless the landing is this file's */
    pid_t file_owner;
    struct iovec *plan;
    size_t plan_count;
    size_t plan_capacity;
    size_t plan_size;
    bool is_plan_spoilt;
    uintptr_t peeked_start;
    uintptr_t peeked_end;
};

/* Call it before each round of reads: the job may have forked, or entered a sandbox. Zeroed memory
 * with a pid is ready for it. */
int python_memory_prepare(struct python_memory *memory, struct failure *failure);
void python_memory_close(struct python_memory *memory);

/* Whether a negative errno is for want of memory or a descriptor, and so may pass. */
bool python_memory_is_short(int error);

/* The refusal, if there was one, with its cause and remedy. -EAGAIN means that it may pass. */
int python_memory_explain(const struct python_memory *memory, struct failure *failure);

bool python_memory_read(struct python_memory *memory, uintptr_t address, void *bytes, size_t size);

/* 0 if it cannot be read. */
uintptr_t python_memory_word(struct python_memory *memory, uintptr_t address);

/* For many small reads that lie close together. The bytes are good until the next read of any
 * kind, and are never older than the last gathering. NULL on failure. */
const char *python_memory_peek(struct python_memory *memory, uintptr_t address, size_t size);

/* Adds a range to the next gathering. */
void python_memory_plan(struct python_memory *memory, uintptr_t address, size_t size);

/* Copies the planned ranges end to end, in their order, and forgets the plan. The copy is good
 * until the next gathering. NULL if any of it could not be read. */
const char *python_memory_gather(struct python_memory *memory);

static inline uintptr_t word_at(const char *bytes, size_t offset)
{
    uintptr_t word = 0;
    memcpy(&word, bytes + offset, sizeof word);
    return word;
}

static inline int32_t int_at(const char *bytes, size_t offset)
{
    int32_t number = 0;
    memcpy(&number, bytes + offset, sizeof number);
    return number;
}

/* The range must be readable, which leaves out the first page and the kernel's half. */
static inline bool is_plausible_address(uintptr_t address)
{
    return address >= MEMORY_BLOCK_SIZE && address <= UINTPTR_MAX / 2;
}
