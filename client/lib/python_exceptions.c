/* This runs none of Python's library and imports nothing, so it also works when the exception is
 * about memory or recursion. */
#include "client/lib/python_exceptions.h"

#include "client/include/profd_python.h"
#include "client/lib/python_symbol.h"
#include "common/utf8.h"

#include <errno.h>
#include <unistd.h>

enum {
    KEPT_FRAMES = 30, /* the innermost */
    MOST_CAUSES = 4,
    MOST_FRAMES = 1000000,
    LONGEST_NAME = 1024,
    LONGEST_MESSAGE = 16 * 1024,
    TAKES_ONE_OBJECT = 8, /* METH_O */
};

/* All are in CPython's stable ABI. */
static struct {
    void *(*PySys_GetObject)(const char *name);
    void *(*PyDict_GetItemString)(void *dictionary, const char *key);
    void *(*PyTuple_GetItem)(void *tuple, ssize_t index);
    void *(*PyObject_GetAttrString)(void *object, const char *name);
    int (*PyObject_SetAttrString)(void *object, const char *name, void *value);
    void *(*PyObject_CallFunctionObjArgs)(void *function, ...);
    int (*PyObject_IsTrue)(void *object);
    void *(*PyObject_Str)(void *object);
    void *(*PyObject_Type)(void *object);
    void *(*PyUnicode_AsEncodedString)(void *text, const char *encoding, const char *errors);
    const char *(*PyBytes_AsString)(void *bytes);
    void *(*PyCFunction_NewEx)(void *definition, void *self, void *module_name);
    void *(*PyException_GetTraceback)(void *exception);
    int (*PyErr_GivenExceptionMatches)(void *exception, void *type);
    void (*PyErr_GetExcInfo)(void **type, void **exception, void **traceback);
    void (*PyErr_Clear)(void);
    void *(*PyInterpreterState_Get)(void);
    void (*Py_IncRef)(void *object);
    void (*Py_DecRef)(void *object);
    void **PyExc_BaseException;
    void **PyExc_KeyboardInterrupt;
    void **PyExc_SystemExit;
} python;

static struct {
    void *interpreter;
    void *thread_hook; /* Python's own */
    bool is_left_to_package;
    bool is_inspecting;
    pid_t failed_worker;
} watch;

/* ---- Objects ---- */

static void release(void **object)
{
    python.Py_DecRef(*object);
}

#define AUTO_OBJECT CLEANUP(release) void *

/* NULL for NULL, or if there is none. */
static void *attribute(void *object, const char *name)
{
    void *value = object ? python.PyObject_GetAttrString(object, name) : NULL;
    python.PyErr_Clear();
    return value;
}

static void append_str(struct buffer *text, void *object, size_t limit)
{
    AUTO_OBJECT string = object ? python.PyObject_Str(object) : NULL;
    AUTO_OBJECT bytes =
        string ? python.PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace") : NULL;
    const char *start = bytes ? python.PyBytes_AsString(bytes) : "?";
    python.PyErr_Clear();
    struct cut_text cut = utf8_cut_string(start, limit);
    buffer_append(text, cut.kept.data, cut.kept.size);
    buffer_append_string(text, cut.size > cut.kept.size ? UTF8_CUT_MARK : "");
}

static void append_attribute(struct buffer *text, void *object, const char *name)
{
    AUTO_OBJECT value = attribute(object, name);
    append_str(text, value, LONGEST_NAME);
}

static void *code_of(void *entry)
{
    AUTO_OBJECT frame = attribute(entry, "tb_frame");
    return attribute(frame, "f_code");
}

/* ---- Describing an exception ---- */

static void append_type_name(struct buffer *name, void *exception)
{
    AUTO_OBJECT type = python.PyObject_Type(exception);
    append_attribute(name, type, "__module__");
    const char *module = buffer_string(name);
    if (strcmp(module, "builtins") == 0 || strcmp(module, "__main__") == 0 ||
        strcmp(module, "__mp_main__") == 0)
        buffer_clear(name);
    else
        buffer_append_byte(name, '.');
    append_attribute(name, type, "__qualname__");
}

static void append_entry(struct buffer *text, void *entry)
{
    AUTO_OBJECT code = code_of(entry);
    buffer_append_string(text, "  File \"");
    append_attribute(text, code, "co_filename");
    buffer_append_string(text, "\", line ");
    append_attribute(text, entry, "tb_lineno");
    buffer_append_string(text, ", in ");
    append_attribute(text, code, "co_name");
    buffer_append_byte(text, '\n');
}

/* The list ends in None, which has no next. */
static void append_traceback(struct buffer *text, void *exception)
{
    void *kept[KEPT_FRAMES] = {0};
    size_t count = 0;
    void *entry = python.PyException_GetTraceback(exception);
    for (void *next = NULL; count < MOST_FRAMES && (next = attribute(entry, "tb_next"));
         entry = next) {
        release(&kept[count % KEPT_FRAMES]);
        kept[count++ % KEPT_FRAMES] = entry;
    }
    release(&entry);
    for (size_t index = count - MIN(count, KEPT_FRAMES); index < count; index++) {
        append_entry(text, kept[index % KEPT_FRAMES]);
        release(&kept[index % KEPT_FRAMES]);
    }
}

static bool is_a(void *exception, void **type)
{
    return python.PyErr_GivenExceptionMatches(exception, *type);
}

static bool is_exception(void *object)
{
    AUTO_OBJECT type = object ? python.PyObject_Type(object) : NULL;
    return type && is_a(type, python.PyExc_BaseException);
}

static void append_message(struct buffer *text, void *exception, size_t limit)
{
    AUTO_BUFFER name = {0};
    AUTO_BUFFER message = {0};
    append_type_name(&name, exception);
    append_str(&message, exception, limit);
    buffer_printf(text, "%s%s%s", buffer_string(&name), message.size > 0 ? ": " : "",
                  buffer_string(&message));
}

/* What it was raised from, or the first of its group, or what was being handled. NULL if none. */
static void *cause_of(void *exception)
{
    AUTO_OBJECT given = attribute(exception, "__cause__");
    AUTO_OBJECT group = attribute(exception, "exceptions");
    AUTO_OBJECT context = attribute(exception, "__context__");
    AUTO_OBJECT is_hidden = attribute(exception, "__suppress_context__");
    void *causes[] = {given, group ? python.PyTuple_GetItem(group, 0) : NULL, NULL};
    python.PyErr_Clear();
    causes[2] = is_hidden && python.PyObject_IsTrue(is_hidden) == 0 ? context : NULL;
    for (size_t index = 0; index < COUNT_OF(causes); index++) {
        if (is_exception(causes[index])) {
            python.Py_IncRef(causes[index]);
            return causes[index];
        }
    }
    return NULL;
}

/* The earliest first, as Python prints them. */
static void append_causes(struct buffer *text, void *exception)
{
    void *causes[MOST_CAUSES] = {0};
    size_t count = 0;
    while (count < MOST_CAUSES && (exception = cause_of(exception)))
        causes[count++] = exception;
    while (count-- > 0) {
        append_traceback(text, causes[count]);
        append_message(text, causes[count], LONGEST_NAME);
        buffer_append_string(text, "\nThat led to:\n");
        release(&causes[count]);
    }
}

static void report(void *exception)
{
    if (watch.is_left_to_package || !is_exception(exception) ||
        is_a(exception, python.PyExc_KeyboardInterrupt) || is_a(exception, python.PyExc_SystemExit))
        return;
    AUTO_BUFFER name = {0};
    AUTO_BUFFER message = {0};
    AUTO_BUFFER traceback = {0};
    append_type_name(&name, exception);
    append_message(&message, exception, LONGEST_MESSAGE);
    append_causes(&traceback, exception);
    append_traceback(&traceback, exception);
    profd_arg_next();
    profd_arg_string("exception", buffer_string(&name));
    profd_arg_int("uncaught", 1);
    profd_arg_string("traceback", buffer_string(&traceback));
    profd_error(buffer_string(&message));
}

/* ---- Threads ---- */

static void *on_exception_in_thread(void *module, void *details)
{
    (void)module;
    AUTO_OBJECT exception = attribute(details, "exc_value");
    report(exception);
    return python.PyObject_CallFunctionObjArgs(watch.thread_hook, details, NULL);
}

/* Python splits the help of a function in C into these two attributes. */
static const char *copy_help(void *function, const char *name)
{
    static struct buffer help;
    AUTO_BUFFER signature = {0};
    append_attribute(&signature, function, "__text_signature__");
    if (starts_with(buffer_string(&signature), "("))
        buffer_printf(&help, "%s%s\n--\n\n", name, buffer_string(&signature));
    append_attribute(&help, function, "__doc__");
    return buffer_string(&help);
}

/* `threading` takes its default hook from there when it is imported. */
static void hook_threads(void)
{
    static struct {
        const char *name;
        void *(*call)(void *self, void *argument);
        int flags;
        const char *help;
    } definition = {"_excepthook", on_exception_in_thread, TAKES_ONE_OBJECT};
    void *modules = python.PySys_GetObject("modules");
    void *module = modules ? python.PyDict_GetItemString(modules, "_thread") : NULL;
    watch.thread_hook = attribute(module, definition.name);
    definition.help = copy_help(watch.thread_hook, definition.name);
    AUTO_OBJECT name = attribute(module, "__name__");
    AUTO_OBJECT hook =
        watch.thread_hook ? python.PyCFunction_NewEx(&definition, module, name) : NULL;
    if (hook)
        python.PyObject_SetAttrString(module, definition.name, hook);
}

/* ---- The main thread, and workers ---- */

static bool is_start_of_worker(void *entry)
{
    AUTO_OBJECT code = code_of(entry);
    AUTO_BUFFER place = {0};
    append_attribute(&place, code, "co_filename");
    buffer_append_byte(&place, ':');
    append_attribute(&place, code, "co_name");
    return ends_with(buffer_string(&place), "/multiprocessing/process.py:_bootstrap");
}

/* A worker of multiprocessing calls no hook. But it prints the traceback, and that is audited. */
static void on_look_at(void *object)
{
    AUTO_OBJECT type = NULL;
    AUTO_OBJECT exception = NULL;
    AUTO_OBJECT traceback = NULL;
    python.PyErr_GetExcInfo(&type, &exception, &traceback);
    if (!object || object != traceback || watch.is_inspecting || watch.failed_worker == getpid())
        return;
    watch.is_inspecting = true;
    if (is_start_of_worker(traceback)) {
        watch.failed_worker = getpid();
        report(exception);
    }
    watch.is_inspecting = false;
}

static void on_failure(void *exception)
{
    if (!python.PySys_GetObject("ps1"))
        report(exception);
}

static void pass_on(void (*handle)(void *object), void *details, ssize_t index)
{
    if (watch.is_left_to_package || python.PyInterpreterState_Get() != watch.interpreter)
        return;
    int saved_errno = errno;
    handle(python.PyTuple_GetItem(details, index));
    /* An error from here would keep the job's traceback from being printed. */
    python.PyErr_Clear();
    errno = saved_errno;
}

/* The event comes whichever sys.excepthook the job has, so that stays the job's own. */
void python_exceptions_on_uncaught(void *details)
{
    pass_on(on_failure, details, 2);
}

void python_exceptions_on_attribute(void *details)
{
    pass_on(on_look_at, details, 0);
}

#define FIND(name) (python.name = python_symbol(#name))

bool python_exceptions_open(void)
{
    if (watch.interpreter || !FIND(PySys_GetObject) || !FIND(PyDict_GetItemString) ||
        !FIND(PyTuple_GetItem) || !FIND(PyObject_GetAttrString) || !FIND(PyObject_SetAttrString) ||
        !FIND(PyObject_CallFunctionObjArgs) || !FIND(PyObject_IsTrue) || !FIND(PyObject_Str) ||
        !FIND(PyObject_Type) || !FIND(PyUnicode_AsEncodedString) || !FIND(PyBytes_AsString) ||
        !FIND(PyCFunction_NewEx) || !FIND(PyException_GetTraceback) ||
        !FIND(PyErr_GivenExceptionMatches) || !FIND(PyErr_GetExcInfo) || !FIND(PyErr_Clear) ||
        !FIND(PyInterpreterState_Get) || !FIND(Py_IncRef) || !FIND(Py_DecRef) ||
        !FIND(PyExc_BaseException) || !FIND(PyExc_KeyboardInterrupt) || !FIND(PyExc_SystemExit))
        return false;
    watch.interpreter = python.PyInterpreterState_Get();
    hook_threads();
    python.PyErr_Clear();
    return true;
}

void profd_collector_leave_exceptions(void)
{
    watch.is_left_to_package = true;
}
