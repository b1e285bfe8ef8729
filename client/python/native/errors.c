/* Any helper may be interrupted by a signal's handler, and what that raises is the job's. */
#include "client/python/native/native.h"

PyObject *take_error(void)
{
    AUTO_OBJECT type = NULL;
    AUTO_OBJECT traceback = NULL;
    PyObject *error = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (error && traceback)
        PyException_SetTraceback(error, traceback);
    return error;
}

int raise_again(void *taken)
{
    PyObject *error = taken;
    PyErr_Restore(PyObject_Type(error), error, PyException_GetTraceback(error));
    return -1;
}

bool forget_error(void)
{
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return !PyErr_Occurred();
    AUTO_OBJECT error = take_error();
    AUTO_OBJECT answer = call_unseen(helpers.is_interruption, PyTuple_Pack(1, error));
    if (answer == Py_True)
        raise_again(Py_NewRef(error));
    else if (PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    return !PyErr_Occurred();
}

void forget_or_put_off_error(void)
{
    if (forget_error())
        return;
    PyObject *error = take_error();
    /* Handlers and pending calls run only in the main thread. */
    if (gettid() != getpid() || Py_AddPendingCall(raise_again, error) < 0)
        Py_DECREF(error);
}
