#include <profd.h>

#define SPAN_BEGIN(number) PROFD_BEGIN("bench", "operation_" #number)
#define SPAN_BEGIN_WITH(number, integer) (SPAN_BEGIN(number), profd_arg_int("value", integer))
#define SPAN_END() PROFD_END()
#include "tests/bench/work.h"

int main(int count, char **arguments)
{
    /* One span lasts the whole session, which is the hard case for reading a window of it. */
    PROFD_SCOPE("bench", "whole run");
    /* Lets the daemon say whether anything records, as the peers also know before main. */
    profd_flush(10000);
    return do_work(count, arguments);
}
