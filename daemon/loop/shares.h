/* Who pays when one of the loop's limits is reached: the largest user, and of theirs the largest
 * job. */
#pragma once

#include "daemon/loop/daemon.h"

/* These make room for a newcomer at the cost of someone who has more. False if nobody has. */
bool shares_make_room_for_connection(struct connection *newcomer, bool among_unprivileged);
bool shares_make_room_for_stream(struct connection *newcomer, const Profd__Process *process);

/* Of the largest job's, the one that has sat on its partial frame for longest. */
struct connection *shares_choose_partial_frame(const struct connections *connections);

/* Marks the streams of the job that has most in the store's queue, of those that are still read. */
void shares_hold_back_largest(struct streams *streams);
