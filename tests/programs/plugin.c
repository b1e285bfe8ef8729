/* A library that brings libprofd into a program that knows nothing of it. */
#include <profd.h>

int plugin_work(const char *name);

int plugin_work(const char *name)
{
    profd_begin_text("plugin", name);
    profd_end();
    return profd_flush(60000);
}
