/* What the parts of profd._native share. All of its state is guarded by the GIL. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "client/include/profd_python.h"
#include "common/base.h"

#include <string.h>
#include <unistd.h>

static inline void drop_reference(PyObject **object)
{
    Py_XDECREF(*object);
}

#define AUTO_OBJECT CLEANUP(drop_reference) PyObject *

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* The work that is rare enough to be left to Python. */
extern struct helpers {
    PyObject *plain_value;
    PyObject *plain_text;
    PyObject *plain_number;
    PyObject *is_interruption;
    PyObject *describe_exception;
    PyObject *may_suspend;
    PyObject *will_suspend;
    PyObject *decorate;
    PyObject *remake;
    PyObject *decorator_globals;
} helpers;

/* ---- errors.c ---- */

/* Clears the error, and gives it with its traceback. */
PyObject *take_error(void);

/* Sets it again, and takes the reference. It has the form of a pending call. */
int raise_again(void *taken);

/* Forgets an error of ours. One that a signal's handler raised, such as Ctrl-C, is left set, and
 * then this returns false. */
bool forget_error(void);

/* For a caller that cannot fail: a handler's error is raised again in the next Python code. */
void forget_or_put_off_error(void);

/* ---- unseen.c ---- */

/* Takes the reference to the tuple, which may be NULL with an error set. */
PyObject *call_unseen(PyObject *function, PyObject *given);

/* An unseen call that gives None if it fails. NULL only for what a signal's handler raised. */
PyObject *call_hook(PyObject *hook, PyObject *arguments);

/* ---- values.c ---- */

/* UTF-8 that lives as long as `owner`. */
struct utf8 {
    const char *bytes;
    PyObject *owner;
};

static inline void utf8_release(struct utf8 *text)
{
    Py_XDECREF(text->owner);
}

#define AUTO_UTF8 CLEANUP(utf8_release) struct utf8

/* Any object has a text. NULL has "python", the usual category. */
struct utf8 utf8_of(PyObject *object);

/* A call's own parameters, in the order of `names`, and its other keywords as a dictionary. */
struct parameters {
    const char *function;
    const char *names[3];
    size_t required;
    PyObject *values[3];
    PyObject *args; /* a new reference, or NULL */
};

bool parameters_parse(struct parameters *parameters, PyObject *const *given, Py_ssize_t count,
                      PyObject *keywords);

/* Gives a new dictionary of ints, floats and strings that are sure to be good as C strings. Making
 * it may run any code, and emit events. NULL if there is nothing to emit. */
PyObject *args_prepare(PyObject *args);

/* To the innermost span, or to the next event. Both take NULL, and run no other code. */
void args_emit(PyObject *prepared);
void args_emit_for_next(PyObject *prepared);

/* ---- names.c ---- */

/* 0 unless the name is worth a handle. */
profd_name_t names_handle_if_usual(PyObject *category, PyObject *name);
profd_name_t names_handle(PyObject *category, PyObject *name);

/* ---- routine.c ---- */

/* Such a hook takes a call's keywords too, and keeps itself unseen. */
bool routine_is_pass_hook(PyObject *hook);

/* ---- Each file's part of the module ---- */

int span_add_to(PyObject *module);
int events_add_to(PyObject *module);
int routine_add_to(PyObject *module);
int runtime_add_to(PyObject *module);
int unseen_add_to(PyObject *module);
int wrapper_add_to(PyObject *module);
