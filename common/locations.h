/* Where sockets and sessions are when nobody says. */
#pragma once

#include "common/buffer.h"
#include "common/failure.h"

#include <sys/types.h>
#include <sys/un.h>

#define SERVICE_SOCKET "/run/profd/profd.sock"
#define SERVICE_FOLDER "/var/lib/profd"
#define SERVICE_CONFIG "/etc/profd/profd.conf"

/* The variable's value; NULL if it is unset or empty, or the program is set-uid. */
const char *environment_value(const char *name);
char **environment_variables(void);

/* Has those two read this copy in place of the process's own variables, until it is given NULL. */
void environment_use(char **copy);

/* Appends the socket of the user's own daemon. */
void location_user_socket(struct buffer *path);

/* Appends PROFD_DIR, or else the user's own session folder, which is always on a local disk. */
void location_user_folder(struct buffer *path);

/* Judged by the nearest folder that exists. */
bool location_is_on_network(const char *path);

/* Appends the configuration file of the user's own service. */
void location_user_config(struct buffer *path);

/* Creates the folder and any missing parents. */
int location_make_folder(const char *path, mode_t mode, struct failure *failure);

/* Fails if the folder exists and someone else could have prepared it or can change it. */
int location_check_private(const char *path, struct failure *failure);

/* Fails rather than shorten a path that is too long. */
int location_socket_address(const char *path, struct sockaddr_un *address);

/* Of a connected socket. The user's own may be under /tmp, where another could have put one first.
 */
bool location_is_served_by(int socket, uid_t user);

/* Whether anything accepts connections there, or would if it were not so busy. */
bool location_is_listening(const char *path);
