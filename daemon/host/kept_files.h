/*
 * The files of /proc and of cgroups, for the one thread that samples them. In a round each is read
 * once, however many processes share it, and one that is wanted round after round stays open.
 * Between rounds, every call asks the kernel.
 */
#pragma once

#include "common/procfs.h"

void kept_files_begin_round(void);

/* A full round wants every file that is still in use, so the others are closed after it. */
void kept_files_end_round(bool was_full);

void kept_files_close_all(void);

/* As procfs_read and procfs_process_status. */
char *kept_file_read(struct buffer *contents, size_t limit, const char *path_format, ...)
    __attribute__((format(printf, 3, 4)));
int kept_process_status(pid_t pid, struct process_status *status);

bool kept_folder_exists(const char *path);
