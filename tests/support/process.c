#include "tests/support/process.h"

#include "common/buffer.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static char *keep(char *string)
{
    static char **kept;
    static size_t count;
    static size_t capacity;
    cr_assert(string && ARRAY_RESERVE(kept, capacity, count + 1));
    kept[count++] = string;
    return string;
}

const char *format(const char *pattern, ...)
{
    char *string = NULL;
    va_list arguments;
    va_start(arguments, pattern);
    int size = vasprintf(&string, pattern, arguments);
    va_end(arguments);
    return keep(size < 0 ? NULL : string);
}

static const char *under(const char *variable, const char *relative)
{
    cr_assert(getenv(variable), "%s is not set; run the tests with `make test`", variable);
    return format("%s/%s", getenv(variable), relative);
}

const char *built(const char *relative)
{
    return under("PROFD_TEST_BUILD", relative);
}

const char *in_source(const char *relative)
{
    return under("PROFD_TEST_SOURCE", relative);
}

const char *read_file(const char *path, size_t *size)
{
    struct buffer contents = {0};
    cr_assert_eq(buffer_read_file(&contents, path, SIZE_MAX), 0, "cannot read %s", path);
    if (size)
        *size = contents.size;
    return keep((char *)buffer_string(&contents));
}

void write_file(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "we");
    cr_assert(file && fwrite(data, 1, size, file) == size && fclose(file) == 0, "%s", path);
}

struct process process_start(const char *const *words)
{
    int input[2];
    int output[2];
    int errors = memfd_create("errors", MFD_CLOEXEC);
    cr_assert(pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0 && errors >= 0);
    pid_t pid = fork();
    cr_assert_geq(pid, 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGPIPE, SIG_DFL);
        signal(SIGINT, SIG_DFL);
        dup2(input[0], STDIN_FILENO);
        dup2(output[1], STDOUT_FILENO);
        dup2(errors, STDERR_FILENO);
        execvp(words[0], (char *const *)words);
        dprintf(STDERR_FILENO, "cannot run %s\n", words[0]);
        _exit(127);
    }
    close(input[0]);
    close(output[1]);
    return (struct process){pid, fdopen(input[1], "w"), fdopen(output[0], "r"), errors};
}

static const char *errors_of(const struct process *process)
{
    return read_file(format("/proc/self/fd/%d", process->errors), NULL);
}

const char *process_read_line(struct process *process)
{
    char *line = NULL;
    size_t capacity = 0;
    ssize_t size = getline(&line, &capacity, process->output);
    cr_assert_gt(size, 0, "pid %d wrote no line; its errors: %s", process->pid, errors_of(process));
    line[size - 1] = '\0';
    return keep(line);
}

struct outcome process_finish(struct process *process)
{
    fclose(process->input);
    struct buffer output = {0};
    char block[65536];
    for (size_t size; (size = fread(block, 1, sizeof block, process->output)) > 0;)
        buffer_append(&output, block, size);
    fclose(process->output);
    int status = 0;
    struct rusage usage;
    cr_assert_eq(wait4(process->pid, &status, 0, &usage), process->pid);
    struct outcome outcome = {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                              keep((char *)buffer_string(&output)), errors_of(process),
                              usage.ru_maxrss};
    close(process->errors);
    process->pid = 0;
    /* A program that is expected to fail must not hide a sanitizer's report behind that. */
    cr_assert(!strstr(outcome.errors, "Sanitizer") && !strstr(outcome.errors, "runtime error"),
              "%s", outcome.errors);
    return outcome;
}

struct outcome run(const char *const *words)
{
    struct process process = process_start(words);
    return process_finish(&process);
}

struct outcome run_ok(const char *const *words)
{
    struct outcome outcome = run(words);
    cr_assert_eq(outcome.status, 0, "%s %s exited with %d: %s%.2000s", words[0],
                 words[1] ? words[1] : "", outcome.status, outcome.errors, outcome.output);
    return outcome;
}

void process_freeze(const struct process *process)
{
    int status = 0;
    cr_assert_eq(kill(process->pid, SIGSTOP), 0);
    cr_assert(waitpid(process->pid, &status, WUNTRACED) == process->pid && WIFSTOPPED(status));
}
