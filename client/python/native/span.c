/*
 * profd.span. A block that runs straight through is a range on its thread's stack. One that awaits
 * or yields would cross whatever runs meanwhile, so it is an async span.
 */
#include "client/python/native/native.h"

enum {
    CODE_CACHE_SIZE = 512,
    EXCEPTION_ARGS = 2,
};

struct span {
    PyObject base;
    PyObject *name;
    PyObject *category;
    PyObject *args;
    PyObject *late_args;
    PyObject *suspended; /* a list of (frame's address, async id, pid), oldest first */
    uint64_t exceptions_at_entry;
    uint32_t ranges; /* that are open: an object may be entered again before it is left */
};

static PyTypeObject *span_type;
static struct span *spare; /* freed but for its memory: most spans are made for one block */
static uint64_t exceptions_seen;
static uint64_t last_async_id;

/* ---- Which kind ---- */

/* Each is held, so that no other code takes its address. */
static PyObject *straight_code[CODE_CACHE_SIZE];
static PyObject *other_code[CODE_CACHE_SIZE];

static int ask(PyObject *helper, PyObject *object)
{
    AUTO_OBJECT answer = call_unseen(helper, PyTuple_Pack(1, object));
    return answer ? answer == Py_True : forget_error() ? 1 : -1;
}

static NOINLINE int will_suspend_slowly(PyObject *frame, PyObject *code, size_t place)
{
    if (other_code[place] != code) {
        int may_suspend = ask(helpers.may_suspend, code);
        if (may_suspend < 0)
            return -1;
        PyObject **known = may_suspend ? &other_code[place] : &straight_code[place];
        AUTO_OBJECT replaced = *known;
        *known = Py_NewRef(code);
        if (!may_suspend)
            return 0;
    }
    return ask(helpers.will_suspend, frame);
}

/* -1 with an error set. */
static inline int will_suspend(PyFrameObject *frame)
{
    if (!frame)
        return 0;
    AUTO_OBJECT code = (PyObject *)PyFrame_GetCode(frame);
    size_t place = ((uintptr_t)code >> 4) % CODE_CACHE_SIZE;
    if (LIKELY(straight_code[place] == code))
        return 0;
    return will_suspend_slowly((PyObject *)frame, code, place);
}

/* ---- Entering ---- */

static NOINLINE void push_slowly(struct span *span, profd_name_t handle)
{
    AUTO_OBJECT args = args_prepare(span->args);
    AUTO_UTF8 category = handle ? (struct utf8){0} : utf8_of(span->category);
    AUTO_UTF8 name = handle ? (struct utf8){0} : utf8_of(span->name);
    if (handle ? profd_collector_push((uintptr_t)span, handle)
               : profd_collector_push_text((uintptr_t)span, category.bytes, name.bytes))
        args_emit(args);
}

static NOINLINE bool begin_async(struct span *span, PyFrameObject *frame)
{
    uint64_t id = (uint64_t)1 << 62 | ++last_async_id;
    AUTO_OBJECT entry = Py_BuildValue("KKi", (uintptr_t)frame, id, getpid());
    if (!span->suspended)
        span->suspended = PyList_New(0);
    if (!entry || !span->suspended || PyList_Append(span->suspended, entry) < 0)
        return false;
    profd_name_t handle = names_handle(span->category, span->name);
    AUTO_OBJECT args = args_prepare(span->args);
    args_emit_for_next(args);
    profd_async_begin(handle, id);
    return true;
}

static PyObject *enter(PyObject *self, PyObject *Py_UNUSED(unused))
{
    struct span *span = (struct span *)self;
    PyFrameObject *frame = PyEval_GetFrame();
    int is_async = will_suspend(frame);
    span->exceptions_at_entry = exceptions_seen;
    if (UNLIKELY(is_async != 0))
        return is_async > 0 && begin_async(span, frame) ? Py_NewRef(self) : NULL;
    profd_name_t handle = names_handle_if_usual(span->category, span->name);
    if (LIKELY(handle && !span->args))
        profd_collector_push((uintptr_t)span, handle);
    else
        push_slowly(span, handle);
    span->ranges++;
    return Py_NewRef(self);
}

/* ---- Leaving ---- */

static uint64_t entry_field(PyObject *entries, Py_ssize_t index, Py_ssize_t field)
{
    return PyLong_AsUnsignedLongLong(PyTuple_GetItem(PyList_GetItem(entries, index), field));
}

/* The async entry that this exit answers; -1 if it is a range's. */
static Py_ssize_t find_suspended(const struct span *span)
{
    Py_ssize_t count = span->suspended ? PyList_Size(span->suspended) : 0;
    uintptr_t frame = count > 0 ? (uintptr_t)PyEval_GetFrame() : 0;
    count = span->suspended ? PyList_Size(span->suspended) : 0;
    for (Py_ssize_t index = count; index-- > 0;) {
        if (entry_field(span->suspended, index, 0) == frame)
            return index;
    }
    return span->ranges > 0 ? -1 : count - 1;
}

static PyObject *closing_args(struct span *span, PyObject *exception)
{
    AUTO_OBJECT args = span->late_args;
    span->late_args = NULL;
    if (exception != Py_None && profd_collector_is_recording()) {
        AUTO_OBJECT late = args;
        args = call_unseen(helpers.describe_exception,
                           Py_BuildValue("OOKK", late ? late : Py_None, exception,
                                         span->exceptions_at_entry, ++exceptions_seen));
        if (!args) {
            forget_or_put_off_error();
            profd_collector_lose_args(EXCEPTION_ARGS + (late ? (uint64_t)PyDict_Size(late) : 0));
        }
    }
    return args && PyDict_Check(args) ? args_prepare(args) : NULL;
}

/* The traceback of a decorated function is that of the plain one. */
static void drop_decorator_frame(PyObject *exception)
{
    if (!PyExceptionInstance_Check(exception) || PyEval_GetGlobals() != helpers.decorator_globals)
        return;
    AUTO_OBJECT own = PyException_GetTraceback(exception);
    AUTO_OBJECT inner = own ? PyObject_GetAttrString(own, "tb_next") : NULL;
    if (inner)
        PyException_SetTraceback(exception, inner);
    PyErr_Clear();
}

static NOINLINE void leave_slowly(struct span *span, PyObject *exception)
{
    drop_decorator_frame(exception);
    AUTO_OBJECT args = closing_args(span, exception);
    profd_name_t handle = span->suspended ? names_handle(span->category, span->name) : 0;
    Py_ssize_t index = find_suspended(span);
    if (index >= 0) {
        uint64_t id = entry_field(span->suspended, index, 1);
        bool is_inherited = entry_field(span->suspended, index, 2) != (uint64_t)getpid();
        PySequence_DelItem(span->suspended, index);
        if (is_inherited)
            return;
        args_emit_for_next(args);
        profd_async_end(handle, id);
    } else if (span->ranges > 0) {
        span->ranges--;
        if (profd_collector_is_innermost((uintptr_t)span))
            args_emit(args);
        else if (args)
            profd_collector_lose_args((uint64_t)PyDict_Size(args));
        profd_collector_pop_anywhere((uintptr_t)span);
    } else {
        profd_collector_stray_end();
    }
}

static PyObject *leave(PyObject *self, PyObject *const *given, Py_ssize_t count)
{
    struct span *span = (struct span *)self;
    PyObject *exception = count > 1 ? given[1] : Py_None;
    if (UNLIKELY(exception != Py_None || span->late_args || span->suspended || !span->ranges)) {
        leave_slowly(span, exception);
    } else {
        span->ranges--;
        profd_collector_pop_anywhere((uintptr_t)span);
    }
    Py_RETURN_NONE;
}

/* ---- The type ---- */

static PyObject *set_args(PyObject *self, PyObject *const *given, Py_ssize_t count,
                          PyObject *keywords)
{
    struct span *span = (struct span *)self;
    struct parameters parameters = {"Span.set"};
    if (!parameters_parse(&parameters, given, count, keywords))
        return NULL;
    AUTO_OBJECT args = parameters.args;
    AUTO_OBJECT prepared = args_prepare(args);
    if (prepared && !span->suspended && profd_collector_is_innermost((uintptr_t)span))
        args_emit(prepared);
    else if (prepared && !span->late_args)
        span->late_args = Py_NewRef(prepared);
    else if (prepared && PyDict_Update(span->late_args, prepared) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *decorate(PyObject *self, PyObject *given, PyObject *keywords)
{
    struct span *span = (struct span *)self;
    if (PyTuple_Size(given) != 1 || keywords) {
        PyErr_SetString(PyExc_TypeError, "a span decorates one function, or is used in `with`");
        return NULL;
    }
    return PyObject_CallFunctionObjArgs(helpers.decorate, PyTuple_GetItem(given, 0), span->name,
                                        span->category ? span->category : Py_None,
                                        span->args ? span->args : Py_None, NULL);
}

static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(unused))
{
    struct span *span = (struct span *)self;
    return Py_BuildValue("O(OOO)", helpers.remake, span->name,
                         span->category ? span->category : Py_None,
                         span->args ? span->args : Py_None);
}

/* An object that holds a span may be its name or one of its arguments. */
static int traverse(PyObject *self, visitproc visit, void *arg)
{
    struct span *span = (struct span *)self;
    Py_VISIT(span->name);
    Py_VISIT(span->category);
    Py_VISIT(span->args);
    return 0;
}

static bool may_be_in_cycle(const struct span *span)
{
    return span->args || span->category || !PyUnicode_CheckExact(span->name);
}

static void release(PyObject *self)
{
    struct span *span = (struct span *)self;
    if (UNLIKELY(may_be_in_cycle(span)))
        PyObject_GC_UnTrack(self);
    /* The next object at this address must not take over its ranges. */
    for (; UNLIKELY(span->ranges > 0); span->ranges--)
        profd_collector_pop_anywhere((uintptr_t)span);
    Py_DECREF(span->name);
    Py_XDECREF(span->category);
    Py_XDECREF(span->args);
    Py_XDECREF(span->late_args);
    Py_XDECREF(span->suspended);
    if (spare)
        PyObject_GC_Del(self);
    else
        spare = span;
    Py_DECREF(span_type);
}

static struct span *allocate(void)
{
    struct span *span = spare;
    spare = NULL;
    return span ? (struct span *)PyObject_Init(&span->base, span_type)
                : PyObject_GC_New(struct span, span_type);
}

static inline PyObject *new_span(PyObject *name, PyObject *category, PyObject *args)
{
    struct span *span = allocate();
    if (!span)
        return NULL;
    *span = (struct span){.base = span->base,
                          .name = Py_NewRef(name),
                          .category = Py_XNewRef(category),
                          .args = Py_XNewRef(args)};
    if (UNLIKELY(may_be_in_cycle(span)))
        PyObject_GC_Track(span);
    return &span->base;
}

static PyObject *make_span(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count,
                           PyObject *keywords)
{
    if (LIKELY(count == 1 && !keywords && PyUnicode_CheckExact(given[0])))
        return new_span(given[0], NULL, NULL);
    struct parameters parameters = {"span", {"name", "category"}};
    if (!parameters_parse(&parameters, given, count, keywords))
        return NULL;
    AUTO_OBJECT args = parameters.args;
    PyObject *name = parameters.values[0] ? parameters.values[0] : Py_None;
    PyObject *category = parameters.values[1] == Py_None ? NULL : parameters.values[1];
    /* As in `@profd.span`. */
    if (count == 1 && !keywords &&
        (PyCallable_Check(name) || PyObject_HasAttrString(name, "__get__")))
        return PyObject_CallFunctionObjArgs(helpers.decorate, name, Py_None, Py_None, Py_None,
                                            NULL);
    return new_span(name, category, args);
}

int span_add_to(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"__enter__", enter, METH_NOARGS, NULL},
        {"__exit__", AS_METHOD(leave), METH_FASTCALL, NULL},
        {"__reduce__", reduce, METH_NOARGS, NULL},
        {"set", AS_METHOD(set_args), METH_FASTCALL | METH_KEYWORDS,
         "set($self, /, **args)\n--\n\nAdd arguments to the open span."},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_methods, methods},
        {Py_tp_call, decorate},
        {Py_tp_traverse, traverse},
        {Py_tp_dealloc, release},
        {Py_tp_doc, "What profd.span gives: a context manager, and a decorator."},
        {0},
    };
    static PyType_Spec specification = {
        "profd.Span", sizeof(struct span), 0,
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    static PyMethodDef functions[] = {
        {"span", AS_METHOD(make_span), METH_FASTCALL | METH_KEYWORDS,
         "span($module, name=None, category='python', **args)\n--\n\n"
         "A span over a `with` block, or over each call of the function that it decorates."},
        {0},
    };
    span_type = (PyTypeObject *)PyType_FromSpec(&specification);
    if (!span_type || PyModule_AddType(module, span_type) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
