/* A job whose own threads and processes outnumber its CPUs. */
#pragma once

#include "client/analysis/doctor/host/cpu_rivals.h"

/* Whether the job's own threads kept it from the CPUs more than others did. */
bool is_oversubscribed(const struct cpu_loss *loss, const struct cpu_rivals *rivals);

/* All but the cost and the window. `core_sets` is on how many sets of CPUs it happened. */
void describe_oversubscription(struct finding *finding, struct doctor *doctor,
                               const struct cpu_loss *loss, const struct cpu_rivals *rivals,
                               int64_t core_sets);

/* Such as "set OMP_NUM_THREADS=2, ...". Nothing if each of its loops has one busy thread. */
void advise_fewer_threads(struct buffer *advice, const struct cpu_loss *loss,
                          const struct cpu_rivals *rivals);
