/* What this process is: its command, its place in a job, and the harmless part of its
 * environment. */
#pragma once

#include "proto/profd.pb-c.h"

/* Reads the environment, so call it on one of the program's threads. NULL if memory ran out. */
Profd__Process *identity_collect(void);

void identity_free(Profd__Process *process);
