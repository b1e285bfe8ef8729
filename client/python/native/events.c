/* The calls for everything but spans. */
#include "client/python/native/native.h"

#define FAST_CALL(function)                                                                        \
    static PyObject *function(PyObject *Py_UNUSED(module), PyObject *const *given,                 \
                              Py_ssize_t count, PyObject *keywords)

/* A value that will not do is counted, and the job goes on. */
static PyObject *count_bad_value(void)
{
    if (!forget_error())
        return NULL;
    profd_collector_bad_value();
    Py_RETURN_NONE;
}

static bool read_bits(PyObject *object, uint64_t *bits)
{
    *bits = PyLong_AsUnsignedLongLongMask(object);
    return *bits != UINT64_MAX || !PyErr_Occurred();
}

static PyObject *category_in(PyObject *value)
{
    return value == Py_None ? NULL : value;
}

FAST_CALL(instant)
{
    struct parameters parameters = {"instant", {"name", "category"}, 1};
    if (!parameters_parse(&parameters, given, count, keywords))
        return NULL;
    AUTO_OBJECT args = parameters.args;
    AUTO_OBJECT prepared = args_prepare(args);
    AUTO_UTF8 name = utf8_of(parameters.values[0]);
    AUTO_UTF8 category = utf8_of(category_in(parameters.values[1]));
    profd_name_t handle = category.bytes[0] ? 0 : profd_name("", name.bytes);
    args_emit_for_next(prepared);
    if (handle)
        profd_instant(handle);
    else
        profd_collector_mark(category.bytes, name.bytes);
    Py_RETURN_NONE;
}

FAST_CALL(counter)
{
    struct parameters parameters = {"counter", {"name", "value", "category"}, 2};
    if (!parameters_parse(&parameters, given, count, keywords))
        return NULL;
    AUTO_OBJECT args = parameters.args;
    PyObject *given_value = parameters.values[1];
    bool is_number = PyFloat_Check(given_value) || PyLong_Check(given_value);
    AUTO_OBJECT number = is_number
                             ? Py_NewRef(given_value)
                             : call_unseen(helpers.plain_number, PyTuple_Pack(1, given_value));
    double value = number ? PyFloat_AsDouble(number) : 0;
    if (PyErr_Occurred())
        return count_bad_value();
    profd_name_t name = names_handle(category_in(parameters.values[2]), parameters.values[0]);
    AUTO_OBJECT prepared = args_prepare(args);
    args_emit_for_next(prepared);
    profd_counter(name, value);
    Py_RETURN_NONE;
}

FAST_CALL(step)
{
    struct parameters parameters = {"step", {"number"}};
    if (!parameters_parse(&parameters, given, count, keywords))
        return NULL;
    static int64_t next_number;
    AUTO_OBJECT args = parameters.args;
    PyObject *wanted = parameters.values[0];
    int64_t number = wanted && wanted != Py_None ? PyLong_AsLongLong(wanted) : next_number;
    if (PyErr_Occurred())
        return count_bad_value();
    next_number = number + (number < INT64_MAX);
    AUTO_OBJECT prepared = args_prepare(args);
    args_emit_for_next(prepared);
    profd_step(number);
    Py_RETURN_NONE;
}

static PyObject *step_end(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    profd_step_end();
    Py_RETURN_NONE;
}

FAST_CALL(report_error)
{
    struct parameters parameters = {"error", {"message"}, 1};
    if (!parameters_parse(&parameters, given, count, keywords))
        return NULL;
    AUTO_OBJECT args = parameters.args;
    AUTO_OBJECT prepared = args_prepare(args);
    AUTO_UTF8 message = utf8_of(parameters.values[0]);
    args_emit_for_next(prepared);
    profd_error(message.bytes);
    Py_RETURN_NONE;
}

static PyObject *emit_flow(PyObject *object, void (*emit)(uint64_t id))
{
    uint64_t id = 0;
    if (!read_bits(object, &id))
        return count_bad_value();
    emit(id);
    Py_RETURN_NONE;
}

static PyObject *flow_out(PyObject *Py_UNUSED(module), PyObject *id)
{
    return emit_flow(id, profd_flow_out);
}

static PyObject *flow_in(PyObject *Py_UNUSED(module), PyObject *id)
{
    return emit_flow(id, profd_flow_in);
}

/* A free has no size. */
static PyObject *emit_block(struct parameters *parameters)
{
    AUTO_OBJECT args = parameters->args;
    uint64_t bits = 0;
    PyObject *given_size = parameters->values[2];
    if (!read_bits(parameters->values[1], &bits))
        return count_bad_value();
    int64_t size = given_size ? PyLong_AsLongLong(given_size) : 0;
    if (size < 0)
        return count_bad_value();
    if (bits == 0)
        Py_RETURN_NONE;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed */
    const void *address = (const void *)(uintptr_t)bits;
    AUTO_OBJECT prepared = args_prepare(args);
    AUTO_UTF8 pool = utf8_of(parameters->values[0]);
    args_emit_for_next(prepared);
    if (given_size)
        profd_alloc(pool.bytes, address, (uint64_t)size);
    else
        profd_free(pool.bytes, address);
    Py_RETURN_NONE;
}

FAST_CALL(note_alloc)
{
    struct parameters parameters = {"alloc", {"pool", "address", "size"}, 3};
    return parameters_parse(&parameters, given, count, keywords) ? emit_block(&parameters) : NULL;
}

FAST_CALL(note_free)
{
    struct parameters parameters = {"free", {"pool", "address"}, 2};
    return parameters_parse(&parameters, given, count, keywords) ? emit_block(&parameters) : NULL;
}

static PyObject *flush(PyObject *Py_UNUSED(module), PyObject *milliseconds)
{
    long timeout = PyLong_AsLong(milliseconds);
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    int result = profd_flush((int)CLAMP(timeout, 0, INT_MAX));
    PyEval_RestoreThread(state);
    return PyBool_FromLong(result == 0);
}

int events_add_to(PyObject *module)
{
    enum {
        WITH_KEYWORDS = METH_FASTCALL | METH_KEYWORDS
    };
    static PyMethodDef functions[] = {
        {"instant", AS_METHOD(instant), WITH_KEYWORDS,
         "instant($module, name, category='python', **args)\n--\n\nMark a moment."},
        {"counter", AS_METHOD(counter), WITH_KEYWORDS,
         "counter($module, name, value, category='python', **args)\n--\n\nRecord a sample."},
        {"step", AS_METHOD(step), WITH_KEYWORDS,
         "step($module, number=None, **args)\n--\n\n"
         "Begin a step, and end the one before. Without a number it is the next, from 0."},
        {"step_end", step_end, METH_NOARGS, "step_end($module, /)\n--\n\nEnd the step."},
        {"error", AS_METHOD(report_error), WITH_KEYWORDS,
         "error($module, message, **args)\n--\n\nRecord an error, and mark the innermost span."},
        {"flow_out", flow_out, METH_O,
         "flow_out($module, id, /)\n--\n\nStart an arrow at the innermost span."},
        {"flow_in", flow_in, METH_O,
         "flow_in($module, id, /)\n--\n\nEnd the latest arrow of this id at the innermost span."},
        {"alloc", AS_METHOD(note_alloc), WITH_KEYWORDS,
         "alloc($module, pool, address, size, **args)\n--\n\nRecord that a block was taken."},
        {"free", AS_METHOD(note_free), WITH_KEYWORDS,
         "free($module, pool, address, **args)\n--\n\nRecord that a block is given back."},
        {"flush", flush, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
