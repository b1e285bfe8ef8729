/* --job, --rank, --pid and --host. Each int is an exit status. */
#pragma once

#include "client/profctl/cli/options.h"
#include "schema/session/reader.h"

/* Each list is a JSON array, or empty for any. Zeroed memory lets all through. */
struct process_filter {
    const char *job;
    struct buffer ranks;
    struct buffer pids;
    struct buffer hosts;
};

int process_filter_parse(const struct arguments *arguments, struct process_filter *filter);
bool process_filter_is_given(const struct process_filter *filter);
void process_filter_free(struct process_filter *filter);

/* Adds those that match to a map for the reader's selection. */
void process_filter_select(const struct process_filter *filter, struct reader *reader,
                           struct hash_map *processes);

int process_filter_report_no_match(struct reader *reader, const char *session);
