/*
 * Wraps a function that offers no hook. A wrapper in Python would add a frame, which shows in
 * tracebacks and takes the blame for warnings. This one adds none, and every attribute of it is the
 * original's.
 */
#include "client/python/native/native.h"

#include <structmember.h>

/* Public since 3.9, and in the limited API since 3.12. */
PyObject *PyObject_Vectorcall(PyObject *function, PyObject *const *given, size_t count,
                              PyObject *keywords);
#define HAS_VECTORCALL (1UL << 11)

struct wrapper {
    PyObject base;
    PyObject *original;
    PyObject *before;    /* gets the positional arguments; its result is held until the call ends */
    PyObject *again;     /* gets an exception, and says whether to make the call once more */
    PyObject *after;     /* gets the result, or the exception */
    PyObject *caller;    /* of a method: any other code that looks it up gets the original */
    PyObject *inspected; /* is called when something asks for the code */
    PyObject *weak_references;
    __typeof__(PyObject_Vectorcall) *direct_call; /* or NULL */
};

static PyTypeObject *wrapper_type;

static PyObject *original_of(PyObject *self)
{
    return ((struct wrapper *)self)->original;
}

/* NULL if a signal's handler raised something meanwhile. */
static PyObject *tell(PyObject *hook, PyObject *arguments)
{
    return hook == Py_None ? Py_NewRef(hook) : call_hook(hook, arguments);
}

static PyObject *call_original(struct wrapper *wrapper, PyObject *given, PyObject *keywords)
{
    PyObject *result = PyObject_Call(wrapper->original, given, keywords);
    if (result || wrapper->again == Py_None)
        return result;
    AUTO_OBJECT error = take_error();
    AUTO_OBJECT outcome = PyTuple_Pack(1, error);
    AUTO_OBJECT answer = tell(wrapper->again, outcome);
    if (answer == Py_True)
        return PyObject_Call(wrapper->original, given, keywords);
    if (answer)
        raise_again(Py_NewRef(error));
    return NULL;
}

static PyObject *call(PyObject *self, PyObject *given, PyObject *keywords)
{
    /* A hook may put the original back, and so drop the last other reference. */
    AUTO_OBJECT held = Py_NewRef(self);
    struct wrapper *wrapper = (struct wrapper *)held;
    AUTO_OBJECT during = tell(wrapper->before, given);
    if (!during)
        return NULL;
    AUTO_OBJECT result = call_original(wrapper, given, keywords);
    AUTO_OBJECT error = result ? NULL : take_error();
    AUTO_OBJECT outcome = PyTuple_Pack(1, result ? result : error);
    AUTO_OBJECT answer = tell(wrapper->after, outcome);
    if (!answer)
        return NULL;
    if (error)
        raise_again(Py_NewRef(error));
    return Py_XNewRef(result);
}

/* For a hook that runs at each step, and takes the call as it is. */
static PyObject *call_directly(PyObject *self, PyObject *const *given, size_t count,
                               PyObject *keywords)
{
    AUTO_OBJECT held = Py_NewRef(self);
    AUTO_OBJECT during =
        PyObject_Vectorcall(((struct wrapper *)held)->before, given, count, keywords);
    return during ? PyObject_Vectorcall(original_of(held), given, count, keywords) : NULL;
}

static bool is_for_current_code(const struct wrapper *wrapper)
{
    if (wrapper->caller == Py_None)
        return true;
    PyFrameObject *frame = PyEval_GetFrame();
    AUTO_OBJECT code = frame ? (PyObject *)PyFrame_GetCode(frame) : NULL;
    return code == wrapper->caller;
}

/* It becomes a method only where the original would. */
static PyObject *bind(PyObject *self, PyObject *instance, PyObject *owner)
{
    PyObject *original = original_of(self);
    descrgetfunc get = (descrgetfunc)PyType_GetSlot(Py_TYPE(original), Py_tp_descr_get);
    AUTO_OBJECT bound = get ? get(original, instance, owner) : Py_NewRef(original);
    if (!bound || !is_for_current_code((struct wrapper *)self))
        return Py_XNewRef(bound);
    if (bound == original)
        return Py_NewRef(self);
    return PyObject_CallFunctionObjArgs((PyObject *)Py_TYPE(bound), self, instance, NULL);
}

static PyObject *get_attribute(PyObject *self, PyObject *name)
{
    static const char *const own[] = {"__call__", "__get__", "__reduce_ex__"};
    for (size_t index = 0; index < COUNT_OF(own); index++) {
        if (PyUnicode_CompareWithASCIIString(name, own[index]) == 0)
            return PyObject_GenericGetAttr(self, name);
    }
    AUTO_OBJECT held = Py_NewRef(self);
    if (PyUnicode_CompareWithASCIIString(name, "__code__") == 0) {
        AUTO_OBJECT nothing = PyTuple_New(0);
        AUTO_OBJECT answer = tell(((struct wrapper *)held)->inspected, nothing);
        if (!answer)
            return NULL;
    }
    return PyObject_GetAttr(original_of(held), name);
}

static int set_attribute(PyObject *self, PyObject *name, PyObject *value)
{
    return PyObject_SetAttr(original_of(self), name, value);
}

static PyObject *represent(PyObject *self)
{
    return PyObject_Repr(original_of(self));
}

/* By name, as a function is. */
static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(protocol))
{
    AUTO_OBJECT module = PyObject_GetAttrString(self, "__module__");
    AUTO_OBJECT name = module ? PyObject_GetAttrString(self, "__qualname__") : NULL;
    AUTO_OBJECT finder = name ? PyImport_ImportModule("pkgutil") : NULL;
    AUTO_OBJECT find = finder ? PyObject_GetAttrString(finder, "resolve_name") : NULL;
    return find ? Py_BuildValue("O(N)", find, PyUnicode_FromFormat("%S:%S", module, name)) : NULL;
}

static int traverse(PyObject *self, visitproc visit, void *arg)
{
    struct wrapper *wrapper = (struct wrapper *)self;
    Py_VISIT(wrapper->original);
    Py_VISIT(wrapper->before);
    Py_VISIT(wrapper->again);
    Py_VISIT(wrapper->after);
    Py_VISIT(wrapper->inspected);
    return 0;
}

static void release(PyObject *self)
{
    struct wrapper *wrapper = (struct wrapper *)self;
    PyObject_GC_UnTrack(self);
    PyObject_ClearWeakRefs(self);
    Py_DECREF(wrapper->original);
    Py_DECREF(wrapper->before);
    Py_DECREF(wrapper->again);
    Py_DECREF(wrapper->after);
    Py_DECREF(wrapper->caller);
    Py_DECREF(wrapper->inspected);
    PyObject_GC_Del(self);
    Py_DECREF(wrapper_type);
}

static PyObject *wrap(PyObject *Py_UNUSED(module), PyObject *given, PyObject *keywords)
{
    static const char *const names[] = {"",       "before",    "again", "after",
                                        "caller", "inspected", NULL};
    PyObject *original = NULL;
    PyObject *before = Py_None;
    PyObject *again = Py_None;
    PyObject *after = Py_None;
    PyObject *caller = Py_None;
    PyObject *inspected = Py_None;
    if (!PyArg_ParseTupleAndKeywords(given, keywords, "O|$OOOOO", (char **)names, &original,
                                     &before, &again, &after, &caller, &inspected))
        return NULL;
    struct wrapper *wrapper = PyObject_GC_New(struct wrapper, wrapper_type);
    if (!wrapper)
        return NULL;
    wrapper->original = Py_NewRef(original);
    wrapper->before = Py_NewRef(before);
    wrapper->again = Py_NewRef(again);
    wrapper->after = Py_NewRef(after);
    wrapper->caller = Py_NewRef(caller);
    wrapper->inspected = Py_NewRef(inspected);
    wrapper->weak_references = NULL;
    bool is_direct = routine_is_pass_hook(before) && again == Py_None && after == Py_None;
    wrapper->direct_call = is_direct ? call_directly : NULL;
    PyObject_GC_Track(wrapper);
    return &wrapper->base;
}

int wrapper_add_to(PyObject *module)
{
    static PyMethodDef methods[] = {{"__reduce_ex__", reduce, METH_O, NULL}, {0}};
    static PyMemberDef members[] = {
        {"__weaklistoffset__", T_PYSSIZET, offsetof(struct wrapper, weak_references), READONLY,
         NULL},
        {"__vectorcalloffset__", T_PYSSIZET, offsetof(struct wrapper, direct_call), READONLY, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_call, call},
        {Py_tp_descr_get, bind},
        {Py_tp_getattro, get_attribute},
        {Py_tp_setattro, set_attribute},
        {Py_tp_repr, represent},
        {Py_tp_methods, methods},
        {Py_tp_members, members},
        {Py_tp_traverse, traverse},
        {Py_tp_dealloc, release},
        {0},
    };
    static PyType_Spec specification = {"profd._native.Wrapper", sizeof(struct wrapper), 0,
                                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | HAS_VECTORCALL |
                                            Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                        slots};
    static PyMethodDef functions[] = {
        {"wrap", AS_METHOD(wrap), METH_VARARGS | METH_KEYWORDS, NULL},
        {0},
    };
    wrapper_type = (PyTypeObject *)PyType_FromSpec(&specification);
    return wrapper_type ? PyModule_AddFunctions(module, functions) : -1;
}
