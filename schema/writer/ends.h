/* What the daemon learns of a process's end after its stream has ended. */
#pragma once

#include "schema/writer/writer.h"

/* For the process that last had the pid, unless the manner of its end is on record. */
void writer_note_late_end(struct writer *writer, int64_t pid, int wait_status);
