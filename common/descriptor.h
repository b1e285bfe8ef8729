/* A descriptor of ours in somebody else's program, which may close it, and open something else
 * under its number. */
#pragma once

#include "common/base.h"

#include <sys/types.h>

struct descriptor {
    int number;
    dev_t device;
    ino_t inode;
};

#define NO_DESCRIPTOR ((struct descriptor){.number = -1})

/* Takes over `number`, which may be -1, and moves it away from those that programs use. If the
 * result is no descriptor, errno says why. */
struct descriptor descriptor_adopt(int number);

bool descriptor_is_ours(const struct descriptor *descriptor);
void descriptor_close(struct descriptor *descriptor);
