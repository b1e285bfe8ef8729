/* lockstep spans|async|steps ROUNDS SEND RECEIVE: one of two ranks, which meet through two FIFOs in
 * each round. The kind says how a meeting is recorded. */
#include <profd.h>

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void describe(long round)
{
    profd_arg_string("group", "world");
    profd_arg_int("seq", round);
}

int main(int count, char **arguments)
{
    if (count != 5)
        errx(2, "usage: lockstep spans|async|steps ROUNDS SEND RECEIVE");
    int send = open(arguments[3], O_RDWR);
    int receive = open(arguments[4], O_RDWR);
    profd_name_t name = profd_name("test", "all_reduce");
    profd_flush(60000);
    for (long round = 0; round < strtol(arguments[2], NULL, 10); round++) {
        profd_step(round);
        /* A broadcast's root may finish long before the others begin. */
        PROFD_BEGIN("test", "broadcast");
        describe(1000000 + round);
        PROFD_END();
        if (strcmp(arguments[1], "async") == 0) {
            profd_arg_next();
            describe(round);
            profd_async_begin(name, 1);
        }
        profd_begin(name);
        if (strcmp(arguments[1], "spans") == 0)
            describe(round);
        char byte = 0;
        if (write(send, &byte, 1) != 1 || read(receive, &byte, 1) != 1)
            err(1, "the other rank");
        profd_end();
        if (strcmp(arguments[1], "async") == 0)
            profd_async_end(name, 1);
    }
    profd_step_end();
    return 0;
}
