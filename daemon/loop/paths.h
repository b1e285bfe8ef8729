/* The daemon's socket and its folder: choosing them, locking them, and making them again. */
#pragma once

#include "common/buffer.h"
#include "common/failure.h"

#include <sys/types.h>

struct daemon;

/* Which file a path led to. */
struct file_identity {
    dev_t device;
    ino_t inode;
};

struct paths {
    const char *socket;
    const char *folder;
    bool is_shared;    /* the daemon serves all users */
    bool is_activated; /* the socket is the service manager's */
    bool is_socket_default;
    struct file_identity socket_file;
    int socket_lock; /* -1 until taken, like the next */
    int folder_lock;
    int64_t reachable_until;
    struct failure problem; /* why one that is gone could not be made again */
};

/* Returns the listening socket. The two paths then point into the buffers. */
int paths_acquire(struct daemon *daemon, struct buffer *socket_path, struct buffer *folder,
                  struct failure *failure);

/* Makes the socket and the lock files again if they have been deleted or replaced. */
void paths_repair(struct daemon *daemon);

void paths_remove_socket(const struct paths *paths);
