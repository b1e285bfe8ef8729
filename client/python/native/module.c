/* profd._native: Python's calls into libprofd. */
#include "client/python/native/native.h"

struct helpers helpers;

static bool find_helpers(void)
{
    static const struct {
        PyObject **helper;
        const char *module;
        const char *name;
    } wanted[] = {
        {&helpers.plain_value, "profd._values", "plain_value"},
        {&helpers.plain_text, "profd._values", "plain_text"},
        {&helpers.plain_number, "profd._values", "plain_number"},
        {&helpers.is_interruption, "profd._values", "is_interruption"},
        {&helpers.describe_exception, "profd._exceptions", "describe_once"},
        {&helpers.may_suspend, "profd._frames", "may_suspend"},
        {&helpers.will_suspend, "profd._frames", "will_suspend"},
        {&helpers.decorate, "profd._decorator", "decorate"},
        {&helpers.remake, "profd._decorator", "remake"},
        {&helpers.decorator_globals, "profd._decorator", "__dict__"},
    };
    for (size_t index = 0; index < COUNT_OF(wanted); index++) {
        AUTO_OBJECT module = PyImport_ImportModule(wanted[index].module);
        *wanted[index].helper = module ? PyObject_GetAttrString(module, wanted[index].name) : NULL;
        if (!*wanted[index].helper)
            return false;
    }
    return true;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "profd._native", NULL, -1};
    AUTO_OBJECT module = find_helpers() ? PyModule_Create(&definition) : NULL;
    if (!module || span_add_to(module) < 0 || events_add_to(module) < 0 ||
        routine_add_to(module) < 0 || runtime_add_to(module) < 0 || unseen_add_to(module) < 0 ||
        wrapper_add_to(module) < 0 ||
        PyModule_AddStringConstant(module, "RELEASE", PROFD_RELEASE) < 0)
        return NULL;
    return Py_NewRef(module);
}
