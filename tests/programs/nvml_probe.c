/* Answers each line of its input by asking for a reading, and printing what NVML has said. */
#include "common/clock.h"
#include "daemon/host/nvml.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        struct failure problem;
        struct nvml_device devices[4];
        nvml_problem(&problem);
        printf("[%s]", problem.message);
        size_t count = nvml_devices(devices, COUNT_OF(devices));
        for (size_t index = 0; index < count; index++)
            printf(" %d,%s,%s,%" PRIu64, devices[index].index, devices[index].uuid,
                   devices[index].name, devices[index].memory);
        printf("\n");
        fflush(stdout);
        nvml_request(SECOND);
    }
    if (nvml_abandon())
        _exit(EXIT_SUCCESS);
    return EXIT_SUCCESS;
}
