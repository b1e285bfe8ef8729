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

/* For a file that is read and closed at once, and is not worth moving. -1 and errno on failure. */
int descriptor_open_briefly(const char *path);

/* For a number from that call: false if the program has closed it since. */
bool descriptor_is_brief(int number);

/* Keeps it after all, unless the program has closed it. */
struct descriptor descriptor_adopt_brief(int number);

/* False likewise, and then what was read may be from another file. */
bool descriptor_close_brief(int number);
