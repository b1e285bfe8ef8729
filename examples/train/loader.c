#include "loader.h"

#include <err.h>
#include <profd.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PREFETCH = 2
};

struct loader {
    int batch_count;
    int socket;
    pid_t worker;
    pthread_t thread;
    sem_t free_places;
    sem_t full_places;
    struct batch *ready[PREFETCH];
    int taken;
};

/* The worker needs no set-up, and loses nothing by leaving through _exit. */
static _Noreturn void run_worker(int socket)
{
    prctl(PR_SET_NAME, "data worker");
    uint64_t random = 2;
    for (char request; read(socket, &request, 1) == 1;) {
        struct batch batch;
        dataset_generate(&batch, &random);
        PROFD_SCOPE("data", "send");
        if (write(socket, &batch, sizeof batch) != sizeof batch)
            _exit(EXIT_FAILURE);
    }
    _exit(EXIT_SUCCESS);
}

static struct batch *fetch(const struct loader *loader, int number)
{
    PROFD_SCOPE("data", "fetch batch");
    struct batch *batch = malloc(sizeof *batch);
    profd_alloc("batches", batch, sizeof *batch);
    if (!batch || write(loader->socket, "", 1) != 1 ||
        recv(loader->socket, batch, sizeof *batch, MSG_WAITALL) != sizeof *batch)
        errx(EXIT_FAILURE, "the data worker is gone");
    profd_flow_out((uint64_t)number);
    return batch;
}

static void *collect(void *context)
{
    struct loader *loader = context;
    pthread_setname_np(pthread_self(), "loader");
    for (int number = 0; number < loader->batch_count; number++) {
        sem_wait(&loader->free_places);
        loader->ready[number % PREFETCH] = fetch(loader, number);
        sem_post(&loader->full_places);
    }
    return NULL;
}

struct loader *loader_start(int batch_count)
{
    PROFD_SCOPE("data", "start loader");
    struct loader *loader = calloc(1, sizeof *loader);
    int sockets[2];
    if (!loader || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) < 0)
        err(EXIT_FAILURE, "cannot start the loader");
    loader->worker = fork();
    if (loader->worker == 0) {
        close(sockets[0]);
        run_worker(sockets[1]);
    }
    close(sockets[1]);
    loader->socket = sockets[0];
    loader->batch_count = batch_count;
    sem_init(&loader->free_places, 0, PREFETCH);
    sem_init(&loader->full_places, 0, 0);
    if (loader->worker < 0 || pthread_create(&loader->thread, NULL, collect, loader) != 0)
        errx(EXIT_FAILURE, "cannot start the loader");
    return loader;
}

struct batch *loader_next(struct loader *loader)
{
    PROFD_SCOPE("data", "next batch");
    sem_wait(&loader->full_places);
    profd_flow_in((uint64_t)loader->taken);
    struct batch *batch = loader->ready[loader->taken++ % PREFETCH];
    sem_post(&loader->free_places);
    return batch;
}

void loader_release(struct batch *batch)
{
    profd_free("batches", batch);
    free(batch);
}

void loader_stop(struct loader *loader)
{
    pthread_join(loader->thread, NULL);
    close(loader->socket);
    waitpid(loader->worker, NULL, 0);
    free(loader);
}
