/* The host's counters of a program that uses the CPUs which a recorded process waits for. One is
 * named like "neighbour ffmpeg on CPUs 0-3: cpu %". */
#pragma once

#define NEIGHBOUR_PREFIX "neighbour "
#define NEIGHBOUR_CPUS " on CPUs "

#define NEIGHBOUR_SHARE ": cpu %"
#define NEIGHBOUR_PID ": pid" /* of its busiest process */
#define NEIGHBOUR_PROCESSES ": processes"
