/* Who is at the other end of a TCP connection on loopback. */
#pragma once

#include "common/base.h"

/* False for this user, for root, and where the kernel does not tell. */
bool peer_is_another_user(int connection);
