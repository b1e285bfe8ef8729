/* A program may enter a namespace through ctypes. That asks the C library itself for the function,
 * and so passes over the preload collector's. For that one look-up, the library object is therefore
 * lent the collector's handle. */
#include "client/include/profd_python.h"
#include "client/lib/isolation.h"
#include "client/lib/python_symbol.h"
#include "common/buffer.h"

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

/* It need not have been preloaded. */
static void *open_collector(void)
{
    Dl_info own;
    const char *slash = dladdr(&python, &own) ? strrchr(own.dli_fname, '/') : NULL;
    if (!slash)
        return NULL;
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%.*s/profd/libprofd_preload.so", (int)(slash - own.dli_fname),
                  own.dli_fname);
    return path.failed ? NULL : open_library(buffer_string(&path), RTLD_LOCAL);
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
    void *collector = is_from_libc ? open_collector() : NULL;
    if (!collector || python.add_pending_call(end_loan, NULL) < 0)
        return;
    python.hold(library);
    loan.library = library;
    loan.own_handle = handle;
    set_handle(library, collector);
}

static void find_functions(void)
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

/* Pending calls run on the main thread, before another can have the GIL. */
void profd_collector_see_ctypes_look_up(void *details)
{
    if (gettid() != getpid() || loan.library)
        return;
    if (!python.parse)
        find_functions();
    void *library = NULL;
    const char *name = NULL;
    if (!python.parse(details, "Os", &library, &name))
        python.clear_error();
    else if (strcmp(name, "unshare") == 0 || strcmp(name, "setns") == 0)
        lend_handle(library, name);
}
