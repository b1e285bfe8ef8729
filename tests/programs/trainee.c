/* A job that gets into trouble on request. It is driven like puppet.c, with puppet_do. */
#include <profd.h>

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

/* Of profd_python.h, which is not installed. */
void profd_note_exit(int status);

static sem_t has_begun;

static size_t number(const char *text)
{
    return strtoul(text, NULL, 10);
}

static void nap(size_t milliseconds)
{
    usleep((useconds_t)milliseconds * 1000);
}

/* ---- Threads that never end ---- */

static _Noreturn void *stay_in_span(void *name)
{
    pthread_setname_np(pthread_self(), name);
    profd_begin_text("test", name);
    sem_post(&has_begun);
    for (;;)
        pause();
}

static _Noreturn void *take_steps(void *unused)
{
    (void)unused;
    sem_post(&has_begun);
    for (int64_t step = 0;; step++) {
        profd_step(step);
        nap(10);
    }
}

static _Noreturn void *burn(void *unused)
{
    (void)unused;
    sem_post(&has_begun);
    for (;;)
        getppid();
}

static void start_thread(void *(*work)(void *), const char *text)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, (void *)text) != 0)
        abort();
    sem_wait(&has_begun);
}

/* ---- Events ---- */

/* The word goes wherever a program's own text can. */
static void emit_everything(const char *word)
{
    profd_name_t name = profd_name(word, word);
    profd_begin(name);
    profd_arg_string(word, word);
    profd_instant(name);
    profd_counter(name, 1);
    profd_async_begin(name, 1);
    profd_async_end(name, 1);
    profd_flow_out(1);
    profd_flow_in(1);
    profd_alloc(word, &has_begun, 64);
    profd_free(word, &has_begun);
    profd_free(word, &has_begun);
    profd_end();
    profd_arg_next();
    profd_arg_string(word, word);
    profd_step(0);
    profd_step_end();
    start_thread(stay_in_span, word);
}

static void emit_spans(size_t count)
{
    for (uint64_t noise = 1; count > 0; count--) {
        PROFD_SCOPE("test", "noise");
        noise = noise * 6364136223846793005U + 1442695040888963407U;
        profd_arg_int("value", (int64_t)noise);
    }
}

static void emit_names(size_t count)
{
    for (uint64_t noise = 1; count > 0; count--) {
        char name[32];
        noise = noise * 6364136223846793005U + 1442695040888963407U;
        snprintf(name, sizeof name, "%llx", (unsigned long long)noise);
        profd_begin_text("test", name);
        profd_end();
    }
}

static void *fail(void *unused)
{
    profd_error("oops");
    return unused;
}

/* Of one thread's errors in a batch, only the first fires a trigger. */
static void fail_in_threads(size_t count)
{
    for (pthread_t thread; count > 0 && pthread_create(&thread, NULL, fail, NULL) == 0; count--)
        pthread_join(thread, NULL);
}

static bool emit(const char *verb, const char *text)
{
    if (strcmp(verb, "begin") == 0) {
        profd_begin_text("test", text);
    } else if (strcmp(verb, "end") == 0) {
        profd_end();
    } else if (strcmp(verb, "span") == 0) {
        profd_begin_text("test", text);
        profd_end();
    } else if (strcmp(verb, "step") == 0) {
        profd_step((int64_t)number(text));
    } else if (strcmp(verb, "step_end") == 0) {
        profd_step_end();
    } else if (strcmp(verb, "error") == 0) {
        profd_error(text);
    } else if (strcmp(verb, "raise") == 0) {
        profd_arg_next();
        profd_arg_int("uncaught", 1);
        profd_arg_string("traceback", "main.py");
        profd_error(text);
    } else if (strcmp(verb, "errors") == 0) {
        fail_in_threads(number(text));
    } else if (strcmp(verb, "error_from") == 0) {
        profd_error(getenv(text));
    } else if (strcmp(verb, "everything") == 0) {
        emit_everything(text);
    } else if (strcmp(verb, "names") == 0) {
        emit_names(number(text));
    } else if (strcmp(verb, "noise") == 0) {
        emit_spans(number(text));
    } else {
        return false;
    }
    return true;
}

/* ---- Work and endings ---- */

static void touch_memory(size_t size)
{
    if (mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) ==
        MAP_FAILED)
        abort();
}

static void write_to_disk(size_t mebibytes)
{
    static char block[MIB];
    int file = open("ballast", O_WRONLY | O_CREAT | O_APPEND | O_DSYNC, 0600);
    while (mebibytes-- > 0) {
        if (write(file, block, sizeof block) < 0)
            abort();
    }
    close(file);
}

/* As many as it can. */
static long long open_files(void)
{
    long long count = 0;
    while (dup(STDIN_FILENO) >= 0)
        count++;
    return count;
}

static bool work(const char *verb, const char *text)
{
    if (strcmp(verb, "nap") == 0)
        nap(number(text));
    else if (strcmp(verb, "thread") == 0)
        start_thread(stay_in_span, text);
    else if (strcmp(verb, "train") == 0)
        start_thread(take_steps, NULL);
    else if (strcmp(verb, "burn") == 0)
        start_thread(burn, NULL);
    else if (strcmp(verb, "touch") == 0)
        touch_memory(number(text) * MIB);
    else if (strcmp(verb, "job_of_workers") == 0)
        setenv("PROFD_JOB", text, 1);
    else if (strcmp(verb, "lock_memory") == 0)
        mlockall(MCL_FUTURE);
    else if (strcmp(verb, "write") == 0)
        write_to_disk(number(text));
    else
        return false;
    return true;
}

/* As Python's multiprocessing ends its workers. */
static void run_worker(int status)
{
    pid_t worker = fork();
    if (worker == 0) {
        profd_begin_text("test", "worker");
        while (profd_flush(1000) != 0)
            nap(1);
        _exit(status);
    }
    waitpid(worker, NULL, 0);
}

/* As they are when their parent is about to dismiss them. Returns the pid. */
static pid_t start_busy_worker(const char *step)
{
    int ready[2];
    pid_t worker = pipe(ready) == 0 ? fork() : -1;
    if (worker == 0) {
        if (step[0])
            profd_step((int64_t)number(step));
        profd_begin_text("test", "worker");
        while (profd_flush(1000) != 0)
            nap(1);
        close(ready[1]);
        sleep(100);
        _exit(0);
    }
    close(ready[1]);
    return read(ready[0], &(char){0}, 1) == 0 ? worker : -1;
}

static long long obey(const char *verb, const char *text)
{
    if (strcmp(verb, "flush") == 0)
        return profd_flush((int)number(text));
    if (strcmp(verb, "exit") == 0)
        exit((int)number(text));
    if (strcmp(verb, "_exit") == 0)
        _exit((int)number(text));
    if (strcmp(verb, "exec") == 0)
        execlp(text, text, NULL);
    if (strcmp(verb, "open_files") == 0)
        return open_files();
    if (strcmp(verb, "busy_worker") == 0)
        return start_busy_worker(text);
    if (strcmp(verb, "note_exit") == 0) {
        profd_note_exit((int)number(text));
    } else if (strcmp(verb, "worker") == 0) {
        run_worker((int)number(text));
    } else if (!emit(verb, text) && !work(verb, text)) {
        fprintf(stderr, "trainee: cannot %s %s\n", verb, text);
        exit(2);
    }
    return 0;
}

int main(void)
{
    static char line[4096];
    sem_init(&has_begun, 0, 0);
    while (fgets(line, sizeof line, stdin)) {
        long long result = 0;
        for (char *rest = line, *command = NULL; (command = strsep(&rest, ";\n"));) {
            command += strspn(command, " ");
            const char *verb = strsep(&command, " ");
            result = verb[0] ? obey(verb, command ? command : "") : result;
        }
        printf("%lld\n", result);
        fflush(stdout);
    }
    return 0;
}
