/* From Python's objects to what libprofd takes. No value raises an error in the job. */
#include "client/python/native/native.h"

static const char *clean_bytes(PyObject *object)
{
    if (!PyUnicode_CheckExact(object))
        return NULL;
    Py_ssize_t size = 0;
    const char *bytes = PyUnicode_AsUTF8AndSize(object, &size);
    if (!bytes)
        PyErr_Clear();
    return bytes && strlen(bytes) == (size_t)size ? bytes : NULL;
}

static PyObject *call_helper(PyObject *helper, PyObject *object)
{
    PyObject *result = call_unseen(helper, PyTuple_Pack(1, object));
    if (!result)
        forget_or_put_off_error();
    return result;
}

struct utf8 utf8_of(PyObject *object)
{
    if (!object || object == Py_None)
        return (struct utf8){object ? "None" : "python", NULL};
    const char *bytes = clean_bytes(object);
    if (bytes)
        return (struct utf8){bytes, Py_NewRef(object)};
    PyObject *plain = call_helper(helpers.plain_text, object);
    bytes = plain ? clean_bytes(plain) : NULL;
    return (struct utf8){bytes ? bytes : "(unprintable)", plain};
}

/* ---- Parameters ---- */

static bool add_keyword(struct parameters *parameters, PyObject *key, PyObject *value)
{
    for (size_t index = 0; index < COUNT_OF(parameters->names); index++) {
        const char *name = parameters->names[index];
        if (name && !parameters->values[index] &&
            PyUnicode_CompareWithASCIIString(key, name) == 0) {
            parameters->values[index] = value;
            return true;
        }
    }
    if (!parameters->args)
        parameters->args = PyDict_New();
    return parameters->args && PyDict_SetItem(parameters->args, key, value) == 0;
}

bool parameters_parse(struct parameters *parameters, PyObject *const *given, Py_ssize_t count,
                      PyObject *keywords)
{
    if ((size_t)count > COUNT_OF(parameters->names) ||
        (count > 0 && !parameters->names[count - 1])) {
        PyErr_Format(PyExc_TypeError,
                     "profd.%s() was given too many positional arguments; give others as key=value",
                     parameters->function);
        return false;
    }
    for (Py_ssize_t index = 0; index < count; index++)
        parameters->values[index] = given[index];
    bool is_valid = true;
    Py_ssize_t keyword_count = keywords ? PyTuple_Size(keywords) : 0;
    for (Py_ssize_t index = 0; is_valid && index < keyword_count; index++)
        is_valid = add_keyword(parameters, PyTuple_GetItem(keywords, index), given[count + index]);
    for (size_t index = 0; is_valid && index < parameters->required; index++) {
        is_valid = parameters->values[index] != NULL;
        if (!is_valid)
            PyErr_Format(PyExc_TypeError, "profd.%s() needs its argument '%s'",
                         parameters->function, parameters->names[index]);
    }
    if (!is_valid)
        Py_CLEAR(parameters->args);
    return is_valid;
}

/* ---- An event's arguments ---- */

static bool is_plain(PyObject *value)
{
    int overflow = 0;
    if (!PyLong_CheckExact(value))
        return PyFloat_CheckExact(value) || clean_bytes(value);
    PyLong_AsLongLongAndOverflow(value, &overflow);
    return overflow == 0;
}

static bool are_all_plain(PyObject *args)
{
    PyObject *key = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t at = 0; PyDict_Next(args, &at, &key, &value);) {
        if (!clean_bytes(key) || !is_plain(value))
            return false;
    }
    return true;
}

PyObject *args_prepare(PyObject *args)
{
    if (!args || !profd_collector_is_recording())
        return NULL;
    if (are_all_plain(args))
        return Py_NewRef(args);
    AUTO_OBJECT items = PyDict_Items(args);
    PyObject *prepared = items ? PyDict_New() : NULL;
    for (Py_ssize_t index = 0; prepared && index < PyList_Size(items); index++) {
        PyObject *item = PyList_GetItem(items, index);
        AUTO_UTF8 key = utf8_of(PyTuple_GetItem(item, 0));
        PyObject *value = PyTuple_GetItem(item, 1);
        AUTO_OBJECT plain =
            is_plain(value) ? Py_NewRef(value) : call_helper(helpers.plain_value, value);
        if (!plain || !is_plain(plain) || PyDict_SetItemString(prepared, key.bytes, plain) < 0)
            profd_collector_lose_args(1);
        PyErr_Clear();
    }
    PyErr_Clear();
    return prepared;
}

void args_emit(PyObject *prepared)
{
    PyObject *key = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t at = 0; prepared && PyDict_Next(prepared, &at, &key, &value);) {
        if (PyLong_CheckExact(value))
            profd_arg_int(clean_bytes(key), PyLong_AsLongLong(value));
        else if (PyFloat_CheckExact(value))
            profd_arg_double(clean_bytes(key), PyFloat_AsDouble(value));
        else
            profd_arg_string(clean_bytes(key), clean_bytes(value));
    }
}

void args_emit_for_next(PyObject *prepared)
{
    if (prepared)
        profd_arg_next();
    args_emit(prepared);
}
