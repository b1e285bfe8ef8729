/* profd's own Python code runs where no tool of the job's sees it: no debugger, profiler, coverage
 * tool or compiler. */
#include "client/python/native/native.h"

/* Public since 3.11, though outside the limited API. */
void PyThreadState_EnterTracing(PyThreadState *thread);
void PyThreadState_LeaveTracing(PyThreadState *thread);

/* Sets this thread's compiler of frames, and gives the one before. */
static PyObject *swap_compiler;

static void restore_compiler(PyObject *compiler)
{
    PyObject *type = NULL;
    PyObject *error = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyObject_CallFunctionObjArgs(swap_compiler, compiler, NULL));
    PyErr_Restore(type, error, traceback);
}

PyObject *call_unseen(PyObject *function, PyObject *given)
{
    AUTO_OBJECT arguments = given;
    if (!arguments)
        return NULL;
    AUTO_OBJECT compiler = swap_compiler
                               ? PyObject_CallFunctionObjArgs(swap_compiler, Py_None, NULL)
                               : Py_NewRef(Py_None);
    if (!compiler)
        return NULL;
    PyThreadState_EnterTracing(PyThreadState_Get());
    PyObject *result = PyObject_CallObject(function, arguments);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    if (compiler != Py_None)
        restore_compiler(compiler);
    return result;
}

PyObject *call_hook(PyObject *hook, PyObject *arguments)
{
    PyObject *result = call_unseen(hook, Py_XNewRef(arguments));
    return result || !forget_error() ? result : Py_NewRef(Py_None);
}

static PyObject *make_hook(PyObject *Py_UNUSED(module), PyObject *function)
{
    static PyMethodDef definition = {"hook", call_hook, METH_VARARGS, NULL};
    return PyCFunction_New(&definition, function);
}

static PyObject *hide_from_compiler(PyObject *Py_UNUSED(module), PyObject *swap)
{
    if (!swap_compiler)
        swap_compiler = Py_NewRef(swap);
    Py_RETURN_NONE;
}

int unseen_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"hook", make_hook, METH_O, NULL},
        {"hide_from_compiler", hide_from_compiler, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
