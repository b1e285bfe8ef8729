#include "common/descriptor.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <unistd.h>

Test(descriptor, a_brief_one_is_closed)
{
    int number = descriptor_open_briefly("/proc/self/stat");
    cr_assert(descriptor_close_brief(number));
    cr_assert_lt(fcntl(number, F_GETFD), 0);
}

Test(descriptor, the_programs_file_under_a_brief_ones_number_stays_open)
{
    int number = descriptor_open_briefly("/proc/self/stat");
    close(number);
    cr_assert_not(descriptor_is_brief(number));
    cr_assert_eq(open("/proc/self/stat", O_RDONLY | O_CLOEXEC), number);
    cr_assert_not(descriptor_close_brief(number));
    cr_assert_eq(close(number), 0);
}
