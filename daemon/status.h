/* The answer to STATUS. A guest is shown their own processes, triggers and refusals only. */
#pragma once

#include "daemon/daemon.h"

void status_reply(struct connection *connection);
