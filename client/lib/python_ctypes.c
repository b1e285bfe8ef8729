#include "client/lib/python_ctypes.h"

#include "client/lib/isolation.h"
#include "client/lib/python_symbol.h"

#include <gnu/lib-names.h>
#include <string.h>
#include <unistd.h>

static struct {
    int (*add_pending_call)(int (*call)(void *unused), void *unused);
    int (*parse)(void *tuple, const char *format, ...);
    void *(*get_attribute)(void *object, const char *name);
    int (*set_attribute)(void *object, const char *name, void *value);
    void *(*to_pointer)(void *number);
    void *(*from_pointer)(void *pointer);
    void (*hold)(void *object);
    void (*release)(void *object);
    void (*clear_error)(void);
} python;

static struct {
    void *library;
    void *own_handle;
} loan;

/* Naming dlopen outright would make the linker warn about every fully static program. */
static void *open_library(const char *name, int flags)
{
    __typeof__(dlopen) *open = python_symbol("dlopen");
    void *handle = open ? open(name, RTLD_NOW | flags) : NULL;
    while (dlerror())
        continue;
    return handle;
}

static void set_handle(void *library, void *handle)
{
    void *number = python.from_pointer(handle);
    if (number)
        python.set_attribute(library, "_handle", number);
    python.release(number);
    python.clear_error();
}

static int end_loan(void *unused)
{
    (void)unused;
    set_handle(loan.library, loan.own_handle);
    python.release(loan.library);
    loan.library = NULL;
    return 0;
}

static void lend_handle(void *library, const char *name)
{
    ISOLATED_SECTION(section);
    void *number = python.get_attribute(library, "_handle");
    void *handle = number ? python.to_pointer(number) : NULL;
    python.release(number);
    python.clear_error();
    void *libc = open_library(LIBC_SO, RTLD_NOLOAD);
    bool is_from_libc = handle && libc && dlsym(handle, name) == dlsym(libc, name);
    void *program = is_from_libc ? open_library(NULL, 0) : NULL;
    if (!program || python.add_pending_call(end_loan, NULL) < 0)
        return;
    python.hold(library);
    loan.library = library;
    loan.own_handle = handle;
    set_handle(library, program);
}

/* Pending calls run on the main thread, before another can have the GIL. */
void python_ctypes_on_look_up(void *details)
{
    if (gettid() != getpid() || loan.library)
        return;
    void *library = NULL;
    const char *name = NULL;
    if (!python.parse(details, "Os", &library, &name))
        python.clear_error();
    else if (strcmp(name, "unshare") == 0 || strcmp(name, "setns") == 0)
        lend_handle(library, name);
}

void python_ctypes_open(void)
{
    /* Every Python that has audit hooks has these. */
    python.add_pending_call = python_symbol("Py_AddPendingCall");
    python.parse = python_symbol("PyArg_ParseTuple");
    python.get_attribute = python_symbol("PyObject_GetAttrString");
    python.set_attribute = python_symbol("PyObject_SetAttrString");
    python.to_pointer = python_symbol("PyLong_AsVoidPtr");
    python.from_pointer = python_symbol("PyLong_FromVoidPtr");
    python.hold = python_symbol("Py_IncRef");
    python.release = python_symbol("Py_DecRef");
    python.clear_error = python_symbol("PyErr_Clear");
}
