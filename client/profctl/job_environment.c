#include "client/profctl/job_environment.h"

#include "client/profctl/messages.h"
#include "common/locations.h"

#include <unistd.h>

static void add_variable(struct job_environment *environment, const char *name, const char *value)
{
    char *copy = NULL;
    if (ARRAY_RESERVE(environment->variables, environment->capacity, environment->count + 1))
        copy = strdup(value);
    if (copy)
        environment->variables[environment->count++] = (struct job_variable){name, copy};
    else
        environment->failed = true;
}

/* The job may change its folder. The socket need not exist yet, so realpath will not do. */
static void add_socket(struct job_environment *environment, const char *socket)
{
    AUTO_FREE char *folder = socket[0] == '/' ? NULL : getcwd(NULL, 0);
    AUTO_BUFFER absolute = {0};
    if (folder)
        buffer_printf(&absolute, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", socket);
    environment->failed |= absolute.failed;
    struct sockaddr_un address;
    bool is_usable = folder && location_socket_address(buffer_string(&absolute), &address) == 0;
    add_variable(environment, "PROFD_SOCKET", is_usable ? buffer_string(&absolute) : socket);
}

int job_environment_build(struct job_environment *environment, const struct job_settings *settings)
{
    add_socket(environment, settings->socket);
    if (settings->job)
        add_variable(environment, "PROFD_JOB", settings->job);
    return environment->failed ? SAY_FAILURE("out of memory") : 0;
}

const char *job_environment_value(const struct job_environment *environment, const char *name)
{
    for (size_t index = 0; index < environment->count; index++) {
        if (strcmp(environment->variables[index].name, name) == 0)
            return environment->variables[index].value;
    }
    return NULL;
}

void job_environment_free(struct job_environment *environment)
{
    for (size_t index = 0; index < environment->count; index++)
        free(environment->variables[index].value);
    free(environment->variables);
    *environment = (struct job_environment){0};
}
