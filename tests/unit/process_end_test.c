/* The verdict on ends that a kernel from 6.15 on never leaves unknown. */
#include "schema/rows/process_end.h"

#include <criterion/criterion.h>

Test(process_end, an_unknown_end_in_mid_step_is_a_failure_unless_it_is_a_workers_or_an_exit)
{
    struct process_end in_step = {.is_in_step = true, .has_made_step = true};
    cr_assert(process_end_is_failure(&in_step));
    struct process_end end = in_step;
    end.is_worker = true;
    cr_assert_not(process_end_is_failure(&end));
    end = in_step;
    end.has_called_exit = true;
    cr_assert_not(process_end_is_failure(&end));
    end = in_step;
    end.is_in_step = false;
    cr_assert_not(process_end_is_failure(&end));
}
