/* The doctor's rules, in the order in which they run. Each is in the file of its name. */
RULE(error)
RULE(bad_free)
RULE(library_conflict)
RULE(memory_growth)
RULE(thread_churn)
RULE(oversubscription)
RULE(loss)
RULE(hang)
RULE(stall) /* only in the jobs in which no span hangs */
RULE(slow_step)
RULE(input_bound)
RULE(straggler)
RULE(gpu_idle)
RULE(exposed_communication)
RULE(failed_command) /* only if nothing above is fatal */
