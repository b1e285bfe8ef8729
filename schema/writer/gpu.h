/* What a process's GPU collector reports: gpu_records.c and gpu_status.c. */
#pragma once

#include "schema/writer/batch.h"

struct gpu_state {
    struct hash_map tracks;  /* (kind, track) to a list of events */
    struct hash_map gpu_ids; /* by the process's number for the device */
    bool is_known;           /* the process has a collector */
    Profd__GpuState state;
    int64_t until_ts;
    uint64_t last_stamp; /* of the lists' strings */
};

void gpu_init(struct gpu_state *gpu);
void gpu_free(struct gpu_state *gpu);
void gpu_add_report(struct writer *writer, struct process_state *process, const Profd__Gpu *report);
void gpu_add_records(struct writer *writer, struct process_state *process,
                     const Profd__Gpu *report);
void gpu_store(struct writer *writer, struct process_state *process);
void gpu_close(struct writer *writer, struct process_state *process, bool has_ended);
void gpu_reload(struct writer *writer, struct process_state *process);
int64_t gpu_id_of(struct writer *writer, struct process_state *process, const Profd__Gpu *report,
                  uint32_t device);
