/* work_growth KIND COUNT: so many of one thing, and little else. */
#include <profd.h>

#include "tests/bench/program.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

enum {
    SPANS_EACH = 100,
    SAMPLES_EACH = 4,
    BLOCK_SIZE = 512,
    STACK_SIZE = 256 << 10,
};

static pthread_barrier_t all_started;
static int gate[2];
static long process_count;

static void emit_spans(long count)
{
    for (long index = 0; index < count; index++) {
        PROFD_SCOPE("bench", "operation");
        profd_arg_int("index", index % 1000);
    }
}

static profd_name_t numbered_name(long number)
{
    char name[32];
    snprintf(name, sizeof name, "name %ld", number);
    return profd_name("bench", name);
}

static void emit_names(long count)
{
    for (long index = 0; index < count; index++) {
        profd_begin(numbered_name(index));
        profd_end();
    }
}

static void *run_thread(void *barrier)
{
    emit_spans(SPANS_EACH);
    if (barrier)
        pthread_barrier_wait(barrier);
    return NULL;
}

static pthread_t start_thread(pthread_barrier_t *barrier)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_t thread;
    if (pthread_create(&thread, &attributes, run_thread, barrier) != 0)
        errx(1, "cannot start a thread");
    pthread_attr_destroy(&attributes);
    return thread;
}

static void emit_threads_in_turn(long count)
{
    for (long index = 0; index < count; index++)
        pthread_join(start_thread(NULL), NULL);
}

/* Without the flush, so many rings would be salvaged out of order, which counts as a loss. */
static void emit_threads_at_once(long count)
{
    pthread_t *threads = calloc((size_t)count, sizeof *threads);
    if (!threads)
        err(1, "calloc");
    pthread_barrier_init(&all_started, NULL, (unsigned)count);
    for (long index = 0; index < count; index++)
        threads[index] = start_thread(&all_started);
    for (long index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
    free(threads);
    profd_flush(60000);
}

/* None leaves before the last has been stored, which then lets all go. */
static void run_process(long index)
{
    emit_spans(SPANS_EACH);
    profd_flush(60000);
    char byte = 0;
    for (long left = process_count; index == process_count - 1 && left > 0; left--) {
        if (write(gate[1], &byte, 1) != 1)
            err(1, "write");
    }
    if (read(gate[0], &byte, 1) != 1)
        err(1, "read");
}

static void emit_processes(long count)
{
    process_count = count;
    if (pipe(gate) < 0)
        err(1, "pipe");
    in_processes(count, run_process);
}

static void emit_counters(long count)
{
    for (long index = 0; index < count * SAMPLES_EACH; index++)
        profd_counter(numbered_name(index % count), (double)index);
}

/* All are live before the first is freed. */
static void emit_allocations(long count)
{
    const char *base = mmap(NULL, (size_t)count * BLOCK_SIZE, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        err(1, "mmap");
    for (long index = 0; index < count; index++)
        profd_alloc("pool", base + index * BLOCK_SIZE, BLOCK_SIZE);
    for (long index = 0; index < count; index++)
        profd_free("pool", base + index * BLOCK_SIZE);
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*emit)(long count);
    } kinds[] = {
        {"spans", emit_spans},
        {"names", emit_names},
        {"threads in turn", emit_threads_in_turn},
        {"threads at once", emit_threads_at_once},
        {"processes", emit_processes},
        {"counters", emit_counters},
        {"live allocations", emit_allocations},
    };
    for (size_t index = 0; count == 3 && index < sizeof kinds / sizeof *kinds; index++) {
        if (strcmp(arguments[1], kinds[index].name) == 0) {
            kinds[index].emit(positive_number(arguments[2]));
            return 0;
        }
    }
    errx(2, "usage: work_growth KIND COUNT");
}
