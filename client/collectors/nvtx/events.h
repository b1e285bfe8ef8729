/* NVTX's calls in their most general forms, as profd's events. */
#pragma once

/* The types alone: the implementation would make the collector a user of NVTX. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

void events_mark(nvtxDomainHandle_t handle, const nvtxEventAttributes_t *given);

/* Both return the range's level in its thread and domain, from 0. A pop of nothing gives -1. */
int events_push(nvtxDomainHandle_t handle, const nvtxEventAttributes_t *given);
int events_pop(nvtxDomainHandle_t handle);

nvtxRangeId_t events_start(nvtxDomainHandle_t handle, const nvtxEventAttributes_t *given);
void events_end(nvtxRangeId_t id);

void events_name_thread(uint32_t id, const char *name);

/* Of all resources, only threads are named. */
nvtxResourceHandle_t events_name_resource(nvtxDomainHandle_t handle,
                                          nvtxResourceAttributes_t *resource);
