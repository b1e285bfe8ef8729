/* The part of a process's usage that its cgroups decide. Without folders, nothing is known. */
#pragma once

#include "daemon/host/cgroup.h"
#include "daemon/host/resource_usage.h"

/* The least quota, and the time for which any held it back. */
void usage_add_cpu_limits(struct usage *usage, const struct cgroup_folders *folders);

/* The least limits on the bytes of any disk. */
void usage_add_disk_limits(struct usage *usage, const struct cgroup_folders *folders);
