/* Tells one build of a program or library from another, whether it is on disk or in memory. */
#pragma once

#include "common/buffer.h"

/* Reads exactly `size` bytes at an offset of the file. */
typedef bool elf_read(void *context, uint64_t offset, void *bytes, size_t size);

/* Appends its build id in hexadecimal. Many have none, as conda's, and get "~" and a hash of their
 * headers and of where their functions are. False if it is no 64-bit ELF file. */
bool elf_identify(elf_read *read, void *context, struct buffer *identity);

/* Appends the build id that is among these notes, if one is. */
void elf_append_build_id(struct buffer *hex, const char *notes, size_t size, size_t alignment);
