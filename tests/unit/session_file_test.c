/* What a session's file needs of SQLite, and could lose without a sign. */
#include "schema/session_file.h"
#include "tests/support/simulation.h"

#include <fcntl.h>

SIMULATION_SUITE(session_file);

/* A lock that belongs to a descriptor conflicts even with those of its own process. */
static bool is_locked(int file)
{
    struct flock lock = {.l_type = F_WRLCK};
    cr_assert_eq(fcntl(file, F_OFD_GETLK, &lock), 0);
    return lock.l_type != F_UNLCK;
}

Test(session_file, looking_at_a_file_keeps_the_locks_that_the_process_has_on_it)
{
    simulation_start((struct retention){0}, SECOND);
    int file = open(SIMULATED, O_RDONLY | O_CLOEXEC);
    cr_assert(is_locked(file));
    struct failure failure;
    cr_assert_eq(session_file_identify(SIMULATED, &failure), SESSION_APPLICATION_ID);
    cr_assert(is_locked(file));
    close(file);
}
