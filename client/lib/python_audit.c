/* One audit hook serves all, as each is called for every id() and the like. */
#include "client/include/profd_python.h"
#include "client/lib/python_exceptions.h"
#include "client/lib/python_symbol.h"

#include <string.h>

static bool is_event(const char *event, const char *name)
{
    return UNLIKELY(event[0] == name[0]) && strcmp(event, name) == 0;
}

static int on_audit_event(const char *event, void *details, void *unused)
{
    (void)unused;
    if (is_event(event, "sys.excepthook"))
        python_exceptions_on_uncaught(details);
    else if (is_event(event, "object.__getattr__"))
        python_exceptions_on_attribute(details);
    else if (is_event(event, "ctypes.dlsym"))
        profd_collector_see_ctypes_look_up(details);
    return 0;
}

void profd_collector_follow_audit_events(void)
{
    int (*add_hook)(__typeof__(on_audit_event) *hook, void *unused) =
        python_symbol("PySys_AddAuditHook");
    void (*clear_error)(void) = python_symbol("PyErr_Clear");
    if (!add_hook || !clear_error || !python_exceptions_open())
        return;
    add_hook(on_audit_event, NULL);
    clear_error();
}
