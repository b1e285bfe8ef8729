/* Tells libprofd the status of an _exit, which runs no handler and which most kernels tell only to
 * the parent. The caller may be a signal's handler, or the child of a vfork. */
#include "client/include/profd_python.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The program may have brought a libprofd.so.1 of its own, which need not have it. */
#pragma weak profd_note_exit

/* It may be a sanitizer's. */
static void (*next_exit)(int status);

__attribute__((constructor)) static void on_load(void)
{
    next_exit = dlsym(RTLD_NEXT, "_exit");
}

static _Noreturn void note_and_exit(int status)
{
    if (profd_note_exit)
        profd_note_exit(status);
    if (next_exit)
        next_exit(status);
    /* Another library's constructor has called it before ours. */
    for (;;)
        syscall(SYS_exit_group, status);
}

__attribute__((visibility("default"))) void _exit(int status)
{
    note_and_exit(status);
}

__attribute__((visibility("default"))) void _Exit(int status)
{
    note_and_exit(status);
}
