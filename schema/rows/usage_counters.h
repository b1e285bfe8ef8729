/* The daemon's counters that analyses read too. docs/operations.md explains them. */
#pragma once

#define COUNTER_CPU "cpu %"
#define COUNTER_CPU_WAIT "cpu wait %"
#define COUNTER_MAIN_THREAD_WAIT "main thread cpu wait %"
#define COUNTER_THROTTLED "cpu throttled %"
#define COUNTER_CPU_QUOTA "cpu quota %"
#define COUNTER_CPUS "cpus allowed"
#define COUNTER_FIRST_CPU "first cpu allowed"
#define COUNTER_MEMORY "memory bytes"
#define COUNTER_MEMORY_PRESSURE "memory pressure %"
#define COUNTER_MAJOR_FAULTS "major faults/s"
#define COUNTER_SWAP "swap bytes"
#define COUNTER_SWAPPED_IN "swap in bytes/s"
#define COUNTER_DISK_READ "disk read bytes/s"
#define COUNTER_DISK_WRITTEN "disk written bytes/s"
#define COUNTER_READ_LIMIT "disk read limit bytes/s"
#define COUNTER_WRITE_LIMIT "disk write limit bytes/s"
#define COUNTER_DISK_LATENCY "disk latency us"

/* The host has three for a program that uses the CPUs which a recorded process waits for. One is
 * named like "neighbour ffmpeg on CPUs 0-3: cpu %". */
#define NEIGHBOUR_PREFIX "neighbour "
#define NEIGHBOUR_CPUS " on CPUs "
#define NEIGHBOUR_SHARE ": cpu %"
#define NEIGHBOUR_PID ": pid" /* of its busiest process */
#define NEIGHBOUR_PROCESSES ": processes"
