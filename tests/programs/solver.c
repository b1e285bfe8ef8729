/* A library whose builds differ in how long they take. */
#include <profd.h>

#include <unistd.h>

#ifndef PAUSE_MS
#define PAUSE_MS 1
#endif

void solve(void);

void solve(void)
{
    PROFD_SCOPE("solver", "solve");
    usleep(PAUSE_MS * 1000);
}
