/* What a library's frame says of the time under it. */
#pragma once

#include "client/analysis/account/account.h"

struct library_role {
    enum part part;         /* PART_USER_CODE if it says nothing of that */
    enum activity activity; /* ACTIVITY_COMPUTES likewise */
    bool is_data_loader;
    bool waits_for_workers;
    bool takes_from_queue;
    enum trainer
        runs_the_loop;  /* as Trainer.train does, whose name says nothing of any one moment */
    bool makes_context; /* so the generator that it calls yields no input */
};

struct library_role library_role_of(const struct stack_frame *frame);

/* Of a thread that is blocked there. */
enum activity activity_of_system_call(struct text name);
