/* The few figures that sum a session up, for `list`, `show`, `stop` and `run`. */
#pragma once

#include "client/profctl/control/daemon_link.h"
#include "schema/session/reader.h"

struct session_facts {
    int64_t processes;
    int64_t spans; /* those that have ended, or were open when their recording did */
    int64_t lost;  /* as far as they could be counted, and not paused or expired */
};

/* `is_whole` is false if the tables are narrowed to a window or to some processes. */
struct session_facts session_facts_of(struct reader *reader, bool is_whole);

/* A daemon that cannot write a session knows of losses that the file does not have yet. */
void session_facts_update(struct session_facts *facts, struct daemon_link *link,
                          const struct arguments *arguments, const char *path);

/* Appends whether the session has GPU data and, where it has none, why. */
void session_describe_gpu(struct reader *reader, struct buffer *text);

/* Says what it holds and what it misses. Leaves `facts` alone if it cannot be read. */
void session_report_stopped(const char *folder, const char *name, struct session_facts *facts);
