/* Checking a controller's request and setting it going. */
#pragma once

#include "daemon/loop/daemon.h"

void requests_handle(struct connection *connection, const Profd__Request *request);
