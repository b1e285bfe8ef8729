/* Session files as files: their names, creating them, and telling them from other files. */
#pragma once

#include "common/buffer.h"
#include "schema/sqlite/sql.h"

#define SESSION_SUFFIX ".db"

/* After a session's path, it names the copy that is about to take its place. */
#define SESSION_REWRITE_SUFFIX "-new"

#define SESSION_FOLDER_LOCK "/profd.lock"

/* The service's own session, which users cannot create and which is never a default target. */
#define SESSION_RECENT "recent"

/* Starts the name of a session that a trigger saved, and of no other. */
#define SESSION_TRIGGER_PREFIX "trigger-"

enum {
    SESSION_APPLICATION_ID = 0x70726664,      /* "prfd" */
    PLAIN_EXPORT_APPLICATION_ID = 0x70726678, /* "prfx" */
    SESSION_FORMAT_VERSION = 2,
    SESSION_NAME_MAX_SIZE = 100,
};

/* A valid name is a plain file name, so it cannot leave the folder. */
int session_name_check(const char *name, struct failure *failure);

/* The same for a session that a user is about to make. */
int session_name_check_new(const char *name, struct failure *failure);

/* Says that there is a file of that name, and gives -EEXIST. */
int session_name_fail_taken(const char *name, struct failure *failure);

static inline bool session_is_users(const char *name)
{
    return strcmp(name, SESSION_RECENT) != 0 && !starts_with(name, SESSION_TRIGGER_PREFIX);
}

/* The file's own name, where that makes one that a user may give; else `otherwise`. */
const char *session_name_of_file(struct buffer *storage, const char *path, const char *otherwise);

const char *session_path(struct buffer *storage, const char *folder, const char *name);

/* The names of the folder's sessions in alphabetical order, each followed by a NUL. */
int session_list(const char *folder, struct buffer *names);

/* Whether a daemon holds the folder's lock. */
bool session_folder_is_in_use(const char *folder);

/* Looks at the header alone, so that no file that is not ours is locked or recovered. Returns
 * the application id of a session or a plain export. */
int session_file_identify(const char *path, struct failure *failure);

/* Opens any SQLite file, into an initialised `sql`. */
void session_file_connect(struct sql *sql, const char *path, int flags);

/* These leave the reason for a failure in `sql`, which the caller closes either way. A file
 * that is opened for writing is first brought up to the present format. */
int session_file_open(struct sql *sql, const char *path, bool for_writing);

/* Whether its path now leads to another file, or to none. */
bool session_file_has_moved(struct sql *sql);

/* For reading a session in the daemon's folder, where a plain export is none. */
int session_file_open_own(struct sql *sql, const char *path);

/* Gives an empty database the tables. It has no journal, so it is worthless unless it is finished.
 */
void session_file_fill(struct sql *sql);

/* Fails with -EEXIST rather than replace a file. */
int session_file_create(struct sql *sql, const char *path);

int session_file_remove(const char *path);

/* With its write-ahead log. -1 if it is not there. */
int64_t session_file_size(const char *path);
