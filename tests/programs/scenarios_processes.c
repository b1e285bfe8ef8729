/* Scenarios about how processes and threads begin and end. */
#include "scenarios.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* WORD says how it ends. */
static void brief(const char *word)
{
    PROFD_BEGIN("test", "unfinished");
    for (int index = 0; index < 100; index++) {
        PROFD_SCOPE("test", "finished");
    }
    if (strcmp(word, "_exit") == 0)
        _exit(0);
    if (strcmp(word, "kill") == 0)
        raise(SIGKILL);
}

static void *emit_always(void *unused)
{
    for (;;) {
        PROFD_SCOPE("test", "background");
        profd_name("test", "looked up");
        usleep(20);
    }
    return unused;
}

static void be_worker(profd_name_t inherited_name)
{
    CHECK(own_status("Threads:") <= 1 + (getenv("TSAN_OPTIONS") != NULL));
    PROFD_END();
    profd_begin(inherited_name);
    profd_begin(profd_name("test", "named in the child"));
    profd_end();
    profd_end();
    _exit(0);
}

static void workers(const char *word)
{
    profd_name_t name = profd_name("test", "work");
    if (strcmp(word, "threaded") == 0)
        pthread_detach(start_thread(emit_always, NULL));
    for (int index = 0; index < 20; index++) {
        PROFD_BEGIN("test", "forking");
        pid_t child = fork();
        if (child == 0)
            be_worker(name);
        PROFD_END();
        wait_for_child(child);
    }
    pid_t silent = fork();
    if (silent == 0)
        _exit(0);
    wait_for_child(silent);
}

static void replace_self(const char *word)
{
    (void)word;
    PROFD_BEGIN("test", "before exec");
    execl("/proc/self/exe", "scenarios", "after_exec", NULL);
    err(1, "exec");
}

static void after_exec(const char *word)
{
    (void)word;
    PROFD_SCOPE("test", "after exec");
    puts("running");
    fflush(stdout);
    CHECK(getchar() == EOF);
}

/* The grandchild emits only once its parent is gone, and the pipe keeps us until it is done. */
static void orphan(const char *word)
{
    (void)word;
    int done[2];
    CHECK(pipe(done) == 0);
    if (fork() == 0) {
        pid_t parent = getpid();
        if (fork() != 0)
            _exit(0);
        while (getppid() == parent)
            usleep(100);
        profd_instant(profd_name("test", "orphaned"));
        _exit(0);
    }
    close(done[1]);
    char byte = 0;
    CHECK(read(done[0], &byte, 1) == 0);
}

static void *emit_once(void *name)
{
    PROFD_SCOPE("test", "in a thread");
    if (name)
        pthread_setname_np(pthread_self(), name);
    return NULL;
}

static void *leave_inside_span(void *unused)
{
    PROFD_BEGIN("test", "left open");
    pthread_exit(unused);
}

static void threads(const char *word)
{
    (void)word;
    PROFD_SCOPE("test", "main");
    pthread_join(start_thread(emit_once, "named late"), NULL);
    pthread_join(start_thread(leave_inside_span, NULL), NULL);
    pthread_join(start_thread(emit_once, "third"), NULL);
}

/* Prints its peak memory after a tenth of the WORD threads, and after all. */
static void short_threads(const char *word)
{
    long count = strtol(word, NULL, 10);
    for (long index = 1; index <= count; index++) {
        pthread_join(start_thread(emit_once, NULL), NULL);
        if (index == count / 10 || index == count)
            printf("%ld\n", own_status("VmHWM:"));
    }
}

static void main_leaves_first(const char *word)
{
    (void)word;
    PROFD_BEGIN("test", "main");
    PROFD_END();
    pthread_detach(start_thread(emit_once, NULL));
    pthread_exit(NULL);
}

/* Opens a file under every number that the library had, and checks that none is touched. */
static void reuse_descriptors(const char *word)
{
    (void)word;
    PROFD_SCOPE("test", "across");
    CHECK(profd_flush(60000) == 0);
    int file = open("own-file", O_RDWR | O_CREAT, 0600);
    CHECK(file == 3 || fcntl(3, F_GETFD) >= 0);
    for (int number = 700; number < 960; number++)
        CHECK(dup2(file, number) == number);
    pthread_join(start_thread(emit_once, NULL), NULL);
    CHECK(profd_flush(60000) == 0);
    struct stat status;
    for (int number = 700; number < 960; number++)
        CHECK(fstat(number, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0);
}

static void small_file_limit(const char *word)
{
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}) == 0);
    if (word[0])
        CHECK(profd_flush(60000) == 0);
    brief(word);
}

static void load_library(const char *word)
{
    PROFD_SCOPE("test", "loading");
    CHECK(dlopen(word, RTLD_NOW));
}

static void exit_with_signal(int number)
{
    _exit(100 + number);
}

static void await_signal(const char *word)
{
    (void)word;
    signal(SIGTERM, exit_with_signal);
    signal(SIGUSR1, exit_with_signal);
    PROFD_BEGIN("test", "waiting");
    puts("running");
    fflush(stdout);
    for (;;)
        pause();
}

/* A signal for the process must wait for the program's own thread, which has it blocked. */
static void blocked_signal(const char *word)
{
    (void)word;
    PROFD_SCOPE("test", "main");
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR2);
    CHECK(profd_flush(60000) == 0);
    CHECK(sigwaitinfo(&set, NULL) == SIGUSR2);
}

static pthread_barrier_t crowd_barrier;

static void *stand_deep(void *unused)
{
    for (int depth = 0; depth < 900; depth++)
        PROFD_BEGIN("test", "deep");
    profd_arg_next();
    profd_arg_int("never used", 1);
    pthread_barrier_wait(&crowd_barrier);
    pause();
    return unused;
}

/* Together these stacks are more than one batch holds. */
static void deep_crowd(const char *word)
{
    (void)word;
    pthread_barrier_init(&crowd_barrier, NULL, 61);
    for (int index = 0; index < 60; index++)
        pthread_detach(start_thread(stand_deep, NULL));
    pthread_barrier_wait(&crowd_barrier);
    CHECK(profd_flush(60000) == 0 && profd_flush(60000) == 0);
    _exit(0);
}

static void *stand_by(void *unused)
{
    profd_begin_text("test", "standing by");
    pthread_barrier_wait(&crowd_barrier);
    pause();
    return unused;
}

static void *hand_over(void *block)
{
    profd_alloc("pool", block, 1);
    profd_async_begin(profd_name("test", "request"), 1);
    return NULL;
}

/* The last slot's events are answered by the first slot's, and salvage has to read both. */
static void wide_crowd(const char *word)
{
    PROFD_BEGIN("test", "main");
    pthread_barrier_init(&crowd_barrier, NULL, 301);
    for (int index = 0; index < 300; index++)
        pthread_detach(start_thread(stand_by, NULL));
    pthread_barrier_wait(&crowd_barrier);
    CHECK(profd_flush(60000) == 0);
    pthread_join(start_thread(hand_over, (void *)word), NULL);
    profd_free("pool", word);
    profd_async_end(profd_name("test", "request"), 1);
    _exit(0);
}

static void exit_at_once(int number)
{
    exit(number != SIGALRM); /* NOLINT: unsafe, and common in real programs */
}

static void exit_from_handler(const char *word)
{
    (void)word;
    PROFD_BEGIN("test", "allocating");
    signal(SIGALRM, exit_at_once);
    ualarm(5000, 0);
    for (;;) {
        void *volatile block = malloc(50000);
        free(block);
    }
}

static int fork_for_a_while(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)object, (void)size, (void)unused;
    /* Long enough for the sender to come looking for libraries. */
    for (int64_t end = monotonic_nanoseconds() + 300000000; monotonic_nanoseconds() < end;) {
        pid_t child = fork();
        if (child == 0)
            _exit(0);
        wait_for_child(child);
    }
    return 1;
}

static void fork_inside_loader(const char *word)
{
    (void)word;
    PROFD_SCOPE("test", "main");
    dl_iterate_phdr(fork_for_a_while, NULL);
}

static void free_inherited(const char *word)
{
    profd_alloc("pool", word, 1);
    pid_t child = fork();
    profd_free("pool", word);
    if (child == 0)
        _exit(0);
    wait_for_child(child);
}

const struct scenario process_scenarios[] = {
    {"deep_crowd", deep_crowd},
    {"wide_crowd", wide_crowd},
    {"exit_from_handler", exit_from_handler},
    {"fork_inside_loader", fork_inside_loader},
    {"free_inherited", free_inherited},
    {"brief", brief},
    {"workers", workers},
    {"replace_self", replace_self},
    {"after_exec", after_exec},
    {"orphan", orphan},
    {"threads", threads},
    {"short_threads", short_threads},
    {"main_leaves_first", main_leaves_first},
    {"reuse_descriptors", reuse_descriptors},
    {"small_file_limit", small_file_limit},
    {"load_library", load_library},
    {"await_signal", await_signal},
    {"blocked_signal", blocked_signal},
    {0},
};
