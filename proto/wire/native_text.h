/*
 * The text of a dump's `native`. Each line starts with a word, and a reader skips those that it
 * does not know. All numbers are hexadecimal.
 *
 *   thread MACHINE SP FILE+OFFSET   the stack pointer, and the instruction pointer
 *   entries INDEX...                the Python frames that C called
 *   words GAP:VALUE...              of the stack, upwards from SP. GAP words were left out before
 *                                   each. A value is FILE+OFFSET, or a distance above SP
 *   file IDENTITY PATH              the next FILE, counting from 0; see elf_identity.h. "-" is none
 *   waited NANOSECONDS              it has been in this place for at least that long
 *   left NANOSECONDS                alone: the wait of its last dump is over, and was last seen
 *                                   that long ago
 */
#pragma once

#include "common/base.h"

#define MAX_NATIVE_TEXT_SIZE (64 * KIB)

#define NATIVE_THREAD "thread "
#define NATIVE_ENTRIES "entries"
#define NATIVE_WORDS "words"
#define NATIVE_FILE "file "
#define NATIVE_WAITED "waited "
#define NATIVE_LEFT "left "

#define NATIVE_X86_64 "x86_64"
#define NATIVE_AARCH64 "aarch64"
