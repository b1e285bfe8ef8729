/* Starting a daemon that belongs to the user and outlives this command. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Its pid or, having said why, -1. */
pid_t user_daemon_start(void);

bool user_daemon_has_exited(pid_t daemon);

/* Quotes its log, and gives the exit status. */
int user_daemon_report_failure(void);
