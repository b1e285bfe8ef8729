/* The handshake, and handing each later message to whoever it is for. */
#pragma once

#include "daemon/loop/daemon.h"

void dispatch_frame(struct connection *connection, struct text body);
void dispatch_request(struct connection *connection, const Profd__Request *request);
void dispatch_closed(struct connection *connection);
