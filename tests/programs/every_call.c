/* Uses the whole interface once. It is built statically, and with profd compiled out. */
#include <profd.h>

#include <stdio.h>

int main(void)
{
    static int block;
    int evaluated = 0;
    profd_name_t name = profd_name("every", "call");
    profd_step(evaluated++);
    {
        PROFD_SCOPE("every", "scope");
        profd_arg_int("int", evaluated++);
        profd_arg_double("double", 0.5);
        profd_arg_string("string", "text");
        profd_flow_out(1);
        profd_async_begin(name, 2);
        profd_alloc("pool", &block, sizeof block);
    }
    PROFD_BEGIN("every", "macro");
    profd_begin(name);
    profd_begin_text("every", "text");
    profd_flow_in(1);
    profd_async_end(name, 2);
    profd_free("pool", &block);
    profd_arg_next();
    profd_arg_int("next", 3);
    profd_instant(name);
    profd_counter(name, 4);
    profd_error("message");
    profd_end();
    profd_end();
    PROFD_END();
    profd_step_end();
    printf("%d %d\n", evaluated, profd_flush(60000) == -ENOTCONN);
    return 0;
}
