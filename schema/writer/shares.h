/* Which job each process belongs to, how much of the file each takes, and which must make room. */
#pragma once

#include "common/fair_share.h"
#include "schema/writer/writer.h"

#define HOST_SHARE 0

#define SHARE_OF(table)                                                                            \
    "(SELECT share_id FROM share_processes WHERE process_id = " table ".process_id)"

/* What rows take, roughly, with their index entries and beyond their texts and data. */
enum {
    CHUNK_ROW_BYTES = 200,
    STEP_ROW_BYTES = 130,
    STRETCH_ROW_BYTES = 90,
    SMALL_ROW_BYTES = 60,
    PROCESS_ROW_BYTES = 400,
};

/* A job's part of the file. Its times are never earlier than the session's own. */
struct share {
    int64_t id;
    int64_t uid;
    int64_t first_ts;
    int64_t detail_ts;
    int64_t history_ts;
    int64_t outline_ts;
    int64_t cleared_ts;
    int64_t detail_bytes;
    int64_t lasting_bytes;
    int64_t sampled_bytes; /* these two are parts of `lasting_bytes` */
    int64_t unusual_bytes;
    int64_t most_detail_bytes;
    int64_t least_worth; /* of the stretches that there has been room for lately */
};

static inline int64_t share_whole_bytes(const struct share *share)
{
    return share->sampled_bytes + share->unusual_bytes;
}

/* The shares, as they were when they were last listed. */
struct payers {
    struct consumer *all;
    size_t count;
    size_t capacity;
    size_t last_chosen;
    int64_t bytes;
    int64_t listed_ts;
};

/* Gives a new file, or one of format 1, its shares. */
void shares_begin(struct writer *writer);

struct share shares_join(struct writer *writer, int64_t process_id);
struct share share_read(struct writer *writer, int64_t id);
struct share share_of_process(struct writer *writer, int64_t process_id);
void share_remove_if_unused(struct writer *writer, int64_t id);

/* How far back the share's detail reaches. */
int64_t share_detail_extent(const struct writer *writer, const struct share *share);

/* Roughly how many of the `bytes` of a share, or for NULL of the session, do not grow with time. It
 * is 0 where there are so many that it makes no difference. */
int64_t share_fixed_bytes(struct writer *writer, const struct share *share, int64_t bytes);

/* NULL if the whole session is to pay: it has one job, or no job is what fills it. */
struct consumer *shares_choose_payer(struct writer *writer, int64_t used);
