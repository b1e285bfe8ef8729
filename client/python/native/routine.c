/*
 * The hooks of a training loop that goes round as it did before: backward passes from a loss that
 * stays finite, and then an update by the one optimizer. An operator's work empties the caches, so
 * even a few lines of Python there cost a small model several percent.
 *
 * profd.torch decides what is usual, and each hook here calls its function there for all else. Both
 * keep their counts in the object `routine`.
 */
#include "client/python/native/native.h"

#include "client/include/profd_torch.h"

#include <math.h>
#include <structmember.h>

/* _native.pyi describes the members. */
static struct routine {
    PyObject base;
    long long passes;
    long long passes_at_update;
    long long step;
    double loss;
    bool has_loss;
    bool infers_steps;
    PyObject *optimizer;
    size_t updating;
    pass_inspector *inspector;
    PyObject *tensor_type;
    PyObject *accumulates; /* the keyword that tells `backward` from `grad` */
} * routine;

static NOINLINE PyObject *call_with_first(PyObject *function, PyObject *const *given,
                                          Py_ssize_t count)
{
    AUTO_OBJECT arguments = count > 0 ? PyTuple_Pack(1, given[0]) : PyTuple_New(0);
    return call_hook(function, arguments);
}

/* ---- Backward passes ---- */

static bool accumulates(PyObject *const *values, PyObject *keywords)
{
    for (Py_ssize_t index = keywords ? PyTuple_Size(keywords) : 0; index-- > 0;) {
        if (PyTuple_GetItem(keywords, index) == routine->accumulates)
            return values[index] == Py_True;
    }
    return false;
}

static bool is_usual_pass(PyObject *const *given, Py_ssize_t count, PyObject *keywords)
{
    if (!routine->inspector || count < 1 || !accumulates(given + count, keywords))
        return false;
    PyObject *roots = given[0];
    if (!PyTuple_CheckExact(roots))
        return false;
    PyObject *root = PyTuple_Size(roots) == 1 ? PyTuple_GetItem(roots, 0) : NULL;
    if (root && (PyObject *)Py_TYPE(root) != routine->tensor_type)
        return false;
    double loss = 0;
    enum backward_pass pass = routine->inspector(root, &loss);
    if (pass != PASS_HAS_LOSS)
        return pass == PASS_HAS_NO_LOSS;
    if (!routine->has_loss || !isfinite(loss) != !isfinite(routine->loss))
        return false;
    routine->loss = loss;
    return true;
}

static PyObject *before_pass(PyObject *function, PyObject *const *given, Py_ssize_t count,
                             PyObject *keywords)
{
    if (!is_usual_pass(given, count, keywords))
        return call_with_first(function, given, count);
    routine->passes++;
    Py_RETURN_NONE;
}

bool routine_is_pass_hook(PyObject *hook)
{
    return PyCFunction_CheckExact(hook) && PyCFunction_GetFunction(hook) == AS_METHOD(before_pass);
}

/* ---- Updates ---- */

static bool is_usual_optimizer(PyObject *const *given, Py_ssize_t count)
{
    if (count < 1 || !routine->optimizer || !PyWeakref_CheckRefExact(routine->optimizer))
        return false;
    AUTO_OBJECT optimizer = PyObject_CallNoArgs(routine->optimizer);
    return optimizer == given[0];
}

static PyObject *before_update(PyObject *function, PyObject *const *given, Py_ssize_t count)
{
    if (!is_usual_optimizer(given, count) ||
        (routine->updating && routine->updating != (uintptr_t)given[0]))
        return call_with_first(function, given, count);
    routine->updating = (uintptr_t)given[0];
    Py_RETURN_NONE;
}

static PyObject *after_update(PyObject *function, PyObject *const *given, Py_ssize_t count)
{
    if (!is_usual_optimizer(given, count) || routine->updating != (uintptr_t)given[0] ||
        routine->passes == routine->passes_at_update)
        return call_with_first(function, given, count);
    routine->updating = 0;
    routine->passes_at_update = routine->passes;
    routine->step++;
    if (routine->infers_steps)
        profd_collector_infer_step(routine->step);
    Py_RETURN_NONE;
}

/* ---- The module's part ---- */

#define HOOK_MAKER(hook, flags)                                                                    \
    static PyObject *make_##hook(PyObject *Py_UNUSED(module), PyObject *function)                  \
    {                                                                                              \
        static PyMethodDef definition = {"hook", AS_METHOD(hook), flags, NULL};                    \
        return PyCFunction_New(&definition, function);                                             \
    }

HOOK_MAKER(before_pass, METH_FASTCALL | METH_KEYWORDS)
HOOK_MAKER(before_update, METH_FASTCALL)
HOOK_MAKER(after_update, METH_FASTCALL)

#define MEMBER(member, kind)                                                                       \
    {                                                                                              \
        .name = #member, .type = (kind), .offset = offsetof(struct routine, member)                \
    }

_Static_assert(sizeof(unsigned long) == sizeof(void *), "Python sets addresses as numbers");

int routine_add_to(PyObject *module)
{
    static PyMemberDef members[] = {
        MEMBER(passes, T_LONGLONG),
        MEMBER(passes_at_update, T_LONGLONG),
        MEMBER(step, T_LONGLONG),
        MEMBER(loss, T_DOUBLE),
        MEMBER(has_loss, T_BOOL),
        MEMBER(infers_steps, T_BOOL),
        MEMBER(optimizer, T_OBJECT),
        MEMBER(updating, T_ULONG),
        MEMBER(inspector, T_ULONG),
        MEMBER(tensor_type, T_OBJECT),
        {0},
    };
    static PyType_Slot slots[] = {{Py_tp_members, members}, {0}};
    static PyType_Spec specification = {"profd._native.Routine", sizeof(struct routine), 0,
                                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                        slots};
    static PyMethodDef functions[] = {
        {"hook_before_pass", make_before_pass, METH_O, NULL},
        {"hook_before_update", make_before_update, METH_O, NULL},
        {"hook_after_update", make_after_update, METH_O, NULL},
        {0},
    };
    AUTO_OBJECT type = PyType_FromSpec(&specification);
    routine = type ? (struct routine *)PyType_GenericAlloc((PyTypeObject *)type, 0) : NULL;
    if (!routine)
        return -1;
    routine->step = -1;
    routine->accumulates = PyUnicode_InternFromString("accumulate_grad");
    if (!routine->accumulates || PyModule_AddObjectRef(module, "routine", &routine->base) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
