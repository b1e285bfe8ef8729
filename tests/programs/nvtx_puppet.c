/* Like puppet.c, for mixing NVTX's calls with profd's. The domain "-" is the default one. */
#include <nvtx3/nvToolsExt.h>
#include <profd.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *rest_of_command;

static const char *word(void)
{
    const char *next = strtok_r(NULL, " \n", &rest_of_command);
    return next ? next : "";
}

static nvtxDomainHandle_t domain(void)
{
    const char *name = word();
    return strcmp(name, "-") == 0 ? NULL : nvtxDomainCreateA(name);
}

/* A name that starts with a capital is registered. */
static int push(nvtxDomainHandle_t handle, const char *name)
{
    nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = sizeof event};
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = name;
    if (name[0] >= 'A' && name[0] <= 'Z') {
        event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
        event.message.registered = nvtxDomainRegisterStringA(handle, name);
    }
    return nvtxDomainRangePushEx(handle, &event);
}

/* The child carries on with the commands, and the parent leaves as the child does. */
static void hand_over_to_child(void)
{
    pid_t child = fork();
    int status = 0;
    if (child != 0)
        _exit(waitpid(child, &status, 0) == child && status == 0 ? 0 : 1);
}

static long long obey(char *command)
{
    const char *verb = strtok_r(command, " \n", &rest_of_command);
    if (!verb)
        return 0;
    if (strcmp(verb, "push") == 0) {
        nvtxDomainHandle_t handle = domain();
        return push(handle, word());
    }
    if (strcmp(verb, "pop") == 0)
        return nvtxDomainRangePop(domain());
    if (strcmp(verb, "start") == 0)
        return (long long)nvtxRangeStartA(word());
    if (strcmp(verb, "flush") == 0)
        return profd_flush(60000);
    if (strcmp(verb, "finish") == 0)
        nvtxRangeEnd(strtoull(word(), NULL, 0));
    else if (strcmp(verb, "mark") == 0)
        nvtxMarkA(word());
    else if (strcmp(verb, "name") == 0)
        nvtxNameOsThreadA((uint32_t)gettid(), word());
    else if (strcmp(verb, "begin") == 0)
        profd_begin(profd_name("test", word()));
    else if (strcmp(verb, "end") == 0)
        profd_end();
    else if (strcmp(verb, "fork") == 0)
        hand_over_to_child();
    else
        abort();
    return 0;
}

int main(void)
{
    static char line[1 << 18];
    while (fgets(line, sizeof line, stdin)) {
        long long result = 0;
        char *rest = line;
        for (char *command; (command = strsep(&rest, ";"));)
            result = obey(command);
        printf("%lld\n", result);
        fflush(stdout);
    }
    return 0;
}
