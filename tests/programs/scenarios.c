#include "scenarios.h"

#include <time.h>

pthread_t start_thread(void *(*run)(void *), void *context)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, context) == 0);
    return thread;
}

void wait_for_child(pid_t child)
{
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int64_t monotonic_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

long own_status(const char *field)
{
    FILE *file = fopen("/proc/self/status", "r");
    CHECK(file);
    char line[256];
    long value = -1;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, field, strlen(field)) == 0)
            value = strtol(line + strlen(field), NULL, 10);
    }
    fclose(file);
    return value;
}

int main(int count, char **arguments)
{
    const struct scenario *lists[] = {event_scenarios, process_scenarios};
    for (size_t list = 0; list < 2 && count > 1; list++) {
        for (const struct scenario *scenario = lists[list]; scenario->name; scenario++) {
            if (strcmp(scenario->name, arguments[1]) == 0) {
                scenario->run(count > 2 ? arguments[2] : "");
                return 0;
            }
        }
    }
    errx(2, "there is no such scenario");
}
