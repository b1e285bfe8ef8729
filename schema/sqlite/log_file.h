/*
 * Gathers the frames that a transaction adds to the write-ahead log, for each of which SQLite makes
 * two writes. A frame counts only once a later one commits it, and that one takes all others with
 * it. So no commit succeeds before its frames are in the file.
 */
#pragma once

#include "schema/sqlite/gathering.h"

/* From SQLite's description of its "WAL-mode file format". */
enum {
    LOG_HEADER_BYTES = 32,
    LOG_WRITE_LOCK = 0,
    LOG_WORD_FRAMES = 4, /* these are of the log's index */
    LOG_WORD_PAGES = 5,
    LOG_WORD_SALT = 8, /* it changes when the log starts over */
    LOG_WORD_FRAMES_IN_FILE = 24,
    LOG_WORD_FRAMES_BEING_MOVED = 32,
};

/* NULL if the database has none. */
const volatile uint32_t *log_index_of(sqlite3_file *database);

/* Zeroed memory is ready for use. It must outlive the file. */
struct log_file {
    sqlite3_io_methods methods; /* first, so that the file leads here */
    struct gathering gathering;
    int64_t next_page; /* where the page goes whose header was gathered last; else 0 */
    int outcome;       /* a transaction that has lost frames must not commit */
};

/* Does nothing if it is attached already. */
void log_file_attach(struct log_file *log, sqlite3_file *file);

/* Before another writer can have the log. What still waits was rolled back. */
void log_file_end_transaction(struct log_file *log);
