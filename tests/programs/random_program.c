/*
 * random_program SEED LOG: makes random calls from several threads of two processes, and writes
 * each to LOG, which tests/e2e/property_log.c reads.
 *
 * It works in three phases. After each but the last it prints a line and stands still until it has
 * read one. The seed fixes each thread's choices; how the threads interleave is up to the kernel.
 * An odd seed flushes now and then, and a multiple of 4 has a burst that fills several chunks.
 */
#include <profd.h>

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PICK(actor, array) (array)[below(actor, COUNT_OF(array))]

enum {
    PHASES = 3,
    THREADS = 4,
    MOST_ACTIONS_IN_A_PHASE = 120,
    BURST_SPANS = 11000,
    DEEPEST = 12,
    BLOCKS = 8,
};

/* One thread. The first of each process is its main thread. */
struct actor {
    uint64_t random;
    int tid;
    int depth;
    int first_phase;
    int last_phase;
    pthread_t thread;
    sem_t may_start;
    sem_t has_finished;
};

/* What the log says of a call, besides who made it and when. */
struct details {
    const char *category;
    const char *name;
    uint64_t id;
    const char *value;
};

static const char *const categories[] = {"compute", "io"};
static const char *const names[] = {"load", "solve", "say \"hi\" \\ now", "größe 🙂"};
static const char *const counters[] = {"queue", "loss", "température"};
static const char *const pools[] = {"heap", "device"};
static const char *const keys[] = {"size", "path",  "clipped", "true_ts",       "true_dur",
                                   "open", "error", "outside", "start_unknown", "user.open"};
static const uint64_t ids[] = {0, 1, 2, 0xabcdef, UINT64_MAX};

static uint64_t seed;
static int log_file;
static struct actor actors[THREADS];

/* Calls that answer each other across threads hold this, so that the log has their true order. */
static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;
static int open_async_spans[COUNT_OF(names)][COUNT_OF(ids)];
static bool is_allocated[COUNT_OF(pools)][BLOCKS];
static bool is_in_step;
static uint64_t step_count;

/* SplitMix64 */
static uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static int below(struct actor *actor, size_t limit)
{
    return (int)(next_random(&actor->random) % limit);
}

static bool one_in(struct actor *actor, size_t chances)
{
    return below(actor, chances) == 0;
}

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    perror(what);
    _exit(1);
}

/* ---- The log ---- */

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

/* One write to a line, so that the lines of all threads and processes stay whole. */
static void log_call(const struct actor *actor, const char *kind, int64_t before,
                     struct details details)
{
    int64_t after = now();
    char line[512];
    int size = snprintf(line, sizeof line,
                        "%s\t%d\t%d\t%" PRId64 "\t%" PRId64 "\t%" PRIu64 "\t%s\t%s\t%s\n", kind,
                        getpid(), actor->tid, before, after, details.id, or_empty(details.category),
                        or_empty(details.name), or_empty(details.value));
    require(write(log_file, line, (size_t)size) == size, "write");
}

#define LOGGED(actor, kind, call, ...)                                                             \
    do {                                                                                           \
        int64_t before = now();                                                                    \
        call;                                                                                      \
        log_call(actor, kind, before, (struct details){__VA_ARGS__});                              \
    } while (0)

/* ---- What a thread does by itself ---- */

static void add_argument(struct actor *actor)
{
    static const char *const strings[] = {"", "true", "a \"quoted\" \\ word", "naïve ✓"};
    const char *key = PICK(actor, keys);
    char text[32];
    if (one_in(actor, 3)) {
        const char *string = PICK(actor, strings);
        LOGGED(actor, "arg_string", profd_arg_string(key, string), .name = key, .value = string);
    } else if (one_in(actor, 2)) {
        double number = below(actor, 2000) / 7.0 - 100;
        snprintf(text, sizeof text, "%a", number);
        LOGGED(actor, "arg_double", profd_arg_double(key, number), .name = key, .value = text);
    } else {
        int shift = below(actor, 64);
        int64_t number = (int64_t)next_random(&actor->random) >> shift;
        snprintf(text, sizeof text, "%" PRId64, number);
        LOGGED(actor, "arg_int", profd_arg_int(key, number), .name = key, .value = text);
    }
}

static void perhaps_add_arguments_to_next(struct actor *actor)
{
    if (!one_in(actor, 3))
        return;
    LOGGED(actor, "arg_next", profd_arg_next(), 0);
    for (int left = 1 + below(actor, 3); left > 0; left--)
        add_argument(actor);
}

static void annotate_span(struct actor *actor)
{
    if (actor->depth > 0)
        add_argument(actor);
}

static void begin_span(struct actor *actor)
{
    if (actor->depth == DEEPEST)
        return;
    actor->depth++;
    const char *category = PICK(actor, categories);
    const char *name = PICK(actor, names);
    char one_off[32];
    perhaps_add_arguments_to_next(actor);
    if (!one_in(actor, 4)) {
        profd_name_t handle = profd_name(category, name);
        LOGGED(actor, "begin", profd_begin(handle), .category = category, .name = name);
        return;
    }
    snprintf(one_off, sizeof one_off, "request %d", below(actor, 300));
    name = one_in(actor, 2) ? name : one_off;
    LOGGED(actor, "begin", profd_begin_text(category, name), .category = category, .name = name);
}

static void end_span(struct actor *actor)
{
    if (actor->depth == 0)
        return;
    actor->depth--;
    LOGGED(actor, "end", profd_end(), 0);
}

static void mark_instant(struct actor *actor)
{
    const char *category = PICK(actor, categories);
    const char *name = PICK(actor, names);
    profd_name_t handle = profd_name(category, name);
    perhaps_add_arguments_to_next(actor);
    LOGGED(actor, "instant", profd_instant(handle), .category = category, .name = name);
}

/* ---- What it does under the shared lock ---- */

static void set_counter(struct actor *actor)
{
    const char *name = PICK(actor, counters);
    profd_name_t handle = profd_name("gauge", name);
    double value = one_in(actor, 16) ? NAN : below(actor, 1000000) / 3.0 - 1000;
    char text[32];
    snprintf(text, sizeof text, "%a", value);
    LOGGED(actor, "counter", profd_counter(handle, value), .category = "gauge", .name = name,
           .value = text);
}

static void begin_or_end_async_span(struct actor *actor)
{
    int name = below(actor, 2);
    int id = below(actor, COUNT_OF(ids));
    int *open_count = &open_async_spans[name][id];
    profd_name_t handle = profd_name("request", names[name]);
    bool begins = *open_count == 0 || one_in(actor, 5);
    *open_count += begins ? 1 : -1;
    perhaps_add_arguments_to_next(actor);
    if (begins)
        LOGGED(actor, "async_begin", profd_async_begin(handle, ids[id]), .category = "request",
               .name = names[name], .id = ids[id]);
    else
        LOGGED(actor, "async_end", profd_async_end(handle, ids[id]), .category = "request",
               .name = names[name], .id = ids[id]);
}

/* With so few ids, an out meets no in, one or several, and the first ins meet no out. */
static void send_or_receive_flow(struct actor *actor)
{
    uint64_t id = PICK(actor, ids);
    if (one_in(actor, 2)) {
        LOGGED(actor, "flow_out", profd_flow_out(id), .id = id);
        return;
    }
    perhaps_add_arguments_to_next(actor);
    LOGGED(actor, "flow_in", profd_flow_in(id), .id = id);
}

static void allocate_or_free(struct actor *actor)
{
    static const char blocks[BLOCKS];
    int pool = below(actor, COUNT_OF(pools));
    int block = below(actor, BLOCKS);
    int size = below(actor, 1 << 20);
    char text[32];
    snprintf(text, sizeof text, "%d", size);
    is_allocated[pool][block] = !is_allocated[pool][block];
    if (is_allocated[pool][block])
        LOGGED(actor, "alloc", profd_alloc(pools[pool], blocks + block, (uint64_t)size),
               .name = pools[pool], .id = (uint64_t)block, .value = text);
    else
        LOGGED(actor, "free", profd_free(pools[pool], blocks + block), .name = pools[pool],
               .id = (uint64_t)block);
}

static void begin_or_end_step(struct actor *actor)
{
    is_in_step = !one_in(actor, 3) || !is_in_step;
    step_count += is_in_step;
    if (is_in_step)
        LOGGED(actor, "step", profd_step((int64_t)step_count), .id = step_count);
    else
        LOGGED(actor, "step_end", profd_step_end(), 0);
}

/* ---- Threads ---- */

typedef void action(struct actor *actor);

static void act_with_others(struct actor *actor)
{
    static action *const actions[] = {
        set_counter,          begin_or_end_async_span, begin_or_end_async_span, allocate_or_free,
        send_or_receive_flow, send_or_receive_flow,    begin_or_end_step};
    pthread_mutex_lock(&shared_lock);
    action *chosen = PICK(actor, actions);
    chosen(actor);
    pthread_mutex_unlock(&shared_lock);
    /* A phase is shorter than a time slice, so the threads would otherwise run one by one. */
    sched_yield();
}

static void act(struct actor *actor)
{
    static action *const actions[] = {begin_span,      begin_span,      end_span,
                                      end_span,        annotate_span,   mark_instant,
                                      act_with_others, act_with_others, act_with_others};
    action *chosen = PICK(actor, actions);
    chosen(actor);
    if (seed % 2 == 1 && one_in(actor, 60))
        require(profd_flush(-1) == 0, "profd_flush");
}

static void burst(struct actor *actor)
{
    /* PROFD_BLOCK waits for room only once the daemon is connected. */
    require(profd_flush(-1) == 0, "profd_flush");
    for (int count = 0; count < BURST_SPANS; count++) {
        while (actor->depth == DEEPEST || (actor->depth > 2 && one_in(actor, 2)))
            end_span(actor);
        begin_span(actor);
        if (one_in(actor, 50))
            act(actor);
    }
}

static void play_phase(struct actor *actor)
{
    for (int left = 10 + below(actor, MOST_ACTIONS_IN_A_PHASE); left > 0; left--)
        act(actor);
}

static void introduce(struct actor *actor)
{
    char name[16];
    actor->tid = gettid();
    snprintf(name, sizeof name, "worker %d", (int)(actor - actors));
    if (actor != actors)
        pthread_setname_np(pthread_self(), name);
    pthread_getname_np(pthread_self(), name, sizeof name);
    log_call(actor, "thread", now(), (struct details){.name = name});
    begin_span(actor);
}

/* Whatever is open when a thread or a process ends is left open. */
static void *work(void *argument)
{
    struct actor *actor = argument;
    introduce(actor);
    for (int phase = actor->first_phase; phase <= actor->last_phase; phase++) {
        sem_wait(&actor->may_start);
        play_phase(actor);
        sem_post(&actor->has_finished);
    }
    return NULL;
}

static bool plays_in(const struct actor *actor, int phase)
{
    return actor->first_phase <= phase && phase <= actor->last_phase;
}

static void start_workers(int phase)
{
    for (struct actor *actor = actors + 1; actor < actors + THREADS; actor++) {
        if (phase == actor->first_phase)
            require(pthread_create(&actor->thread, NULL, work, actor) == 0, "pthread_create");
        if (plays_in(actor, phase))
            sem_post(&actor->may_start);
    }
}

static void wait_for_workers(int phase)
{
    for (struct actor *actor = actors + 1; actor < actors + THREADS; actor++) {
        if (plays_in(actor, phase))
            sem_wait(&actor->has_finished);
        if (phase == actor->last_phase)
            pthread_join(actor->thread, NULL);
    }
}

/* ---- Processes ---- */

static void cast_actors(uint64_t random, int phases)
{
    for (struct actor *actor = actors; actor < actors + THREADS; actor++) {
        actor->random = next_random(&random);
        actor->first_phase = one_in(actor, 3) ? below(actor, (size_t)phases) : 0;
        actor->last_phase = one_in(actor, 3) ? actor->first_phase : phases - 1;
        sem_init(&actor->may_start, 0, 0);
        sem_init(&actor->has_finished, 0, 0);
    }
    introduce(actors);
}

static void run_phase(int phase, bool has_burst)
{
    start_workers(phase);
    if (has_burst)
        burst(actors);
    play_phase(actors);
    wait_for_workers(phase);
}

static void send_line(int file)
{
    require(write(file, "\n", 1) == 1, "write");
}

static void receive_line(int file)
{
    char newline = 0;
    require(read(file, &newline, 1) == 1, "read");
}

/* The child may end phases before its parent, which leaves counters of a process that is gone. */
static int run_child(int parent, int phases)
{
    cast_actors(~seed, phases);
    for (int phase = 0; phase < phases; phase++) {
        if (phase > 0) {
            send_line(parent);
            receive_line(parent);
        }
        run_phase(phase, false);
    }
    log_call(actors, "exit", now(), (struct details){0});
    return 0;
}

static void reap_child(void)
{
    int status = 0;
    require(wait(&status) > 0 && status == 0, "the child");
}

static int run_parent(int child, int child_phases)
{
    cast_actors(seed, PHASES);
    for (int phase = 0; phase < PHASES; phase++) {
        if (phase > 0) {
            send_line(STDOUT_FILENO);
            receive_line(STDIN_FILENO);
        }
        if (phase > 0 && phase < child_phases)
            send_line(child);
        run_phase(phase, seed % 4 == 0 && phase == 1);
        if (phase + 1 < child_phases)
            receive_line(child);
        else if (phase + 1 == child_phases)
            reap_child();
    }
    log_call(actors, "exit", now(), (struct details){0});
    return 0;
}

int main(int count, char **words)
{
    if (count != 3) {
        fputs("usage: random_program SEED LOG\n", stderr);
        return 2;
    }
    seed = strtoull(words[1], NULL, 10);
    log_file = open(words[2], O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600);
    int ends[2];
    require(log_file >= 0, words[2]);
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "socketpair");
    int child_phases = 1 + (int)(seed % PHASES);
    /* Before any thread exists, as ThreadSanitizer cannot follow a later fork. */
    pid_t child = fork();
    require(child >= 0, "fork");
    close(ends[child == 0 ? 0 : 1]);
    return child == 0 ? run_child(ends[1], child_phases) : run_parent(ends[0], child_phases);
}
