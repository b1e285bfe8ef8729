/* The floor for profd.span: a context manager in C that does nothing. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

static PyObject *enter(PyObject *self, PyObject *unused)
{
    (void)unused;
    return Py_NewRef(self);
}

static PyObject *leave(PyObject *self, PyObject *const *given, Py_ssize_t count)
{
    (void)self;
    (void)given;
    (void)count;
    Py_RETURN_NONE;
}

static PyObject *make(PyObject *module, PyObject *name)
{
    (void)name;
    return PyType_GenericAlloc(*(PyTypeObject **)PyModule_GetState(module), 0);
}

PyMODINIT_FUNC PyInit_empty_context(void)
{
    static PyMethodDef methods[] = {
        {"__enter__", enter, METH_NOARGS, NULL},
        {"__exit__", (PyCFunction)(void (*)(void))leave, METH_FASTCALL, NULL},
        {0},
    };
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};
    static PyType_Spec type = {"empty_context.Empty", sizeof(PyObject), 0, 0, slots};
    static PyMethodDef functions[] = {{"make", make, METH_O, NULL}, {0}};
    static struct PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "empty_context",
        .m_size = sizeof(void *),
        .m_methods = functions,
    };
    PyObject *module = PyModule_Create(&definition);
    if (module)
        *(PyObject **)PyModule_GetState(module) = PyType_FromSpec(&type);
    return module;
}
