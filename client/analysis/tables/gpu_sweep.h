#pragma once
#include "client/analysis/tables/gpu_walk.h"
#define gpu_sweep gpu_walk
#define gpu_sweep_next gpu_walk_next
#define gpu_sweep_next_gpu gpu_walk_next_gpu
#define gpu_sweep_end gpu_walk_end
#define gpu_sweep_begin(w, r, p, c) gpu_walk_begin(w, r, &(r)->selection, p, c)
