/* Whether a rank has left the loop that another is still in. */
#pragma once

#include "client/analysis/doctor/hung/hang_threads.h"

enum departure {
    IN_LOOP, /* as far as can be told */
    LEFT_LOOP,
    LEFT_ALL_LOOPS,
};

/* `inside` is the stack of a rank that is in the loop. */
enum departure departure_from_loop(struct survey *survey, const struct sampled_thread *thread,
                                   struct stack inside);

/* The user's frame that has the process's loop, at the loop's head if the source tells that. Zeroed
 * if its steps have no samples. */
struct stack_frame loop_of_steps(struct survey *survey, int64_t process_id, struct stack inside);
