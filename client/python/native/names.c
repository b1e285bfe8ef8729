/* Handles for the names that a program uses again and again, found by the strings' addresses. */
#include "client/python/native/native.h"

enum {
    CACHE_BITS = 11,
    /* Names that are made on the fly must not use up the process's table. */
    MOST_LOOKUPS = 1 << 16,
    LONGEST_KEPT = 1024,
};

/* It holds both strings, so that no other object takes their addresses. */
struct entry {
    PyObject *category;
    PyObject *name;
    profd_name_t handle;
};

static struct entry cache[1 << CACHE_BITS];
static size_t lookups;

static inline struct entry *entry_for(PyObject *category, PyObject *name)
{
    uint64_t mixed = ((uintptr_t)name ^ (uintptr_t)category >> 3) * 0x9e3779b97f4a7c15U;
    return &cache[mixed >> (64 - CACHE_BITS)];
}

static bool is_worth_keeping(PyObject *text)
{
    return !text || (PyUnicode_CheckExact(text) && PyUnicode_GetLength(text) <= LONGEST_KEPT);
}

static NOINLINE void keep(struct entry *entry, PyObject *category, PyObject *name)
{
    if (!is_worth_keeping(category) || !is_worth_keeping(name))
        return;
    struct entry old = *entry;
    *entry = (struct entry){Py_XNewRef(category), Py_NewRef(name), 0};
    Py_XDECREF(old.category);
    Py_XDECREF(old.name);
}

static NOINLINE profd_name_t look_up(struct entry *entry, PyObject *category, PyObject *name)
{
    AUTO_UTF8 category_text = utf8_of(category);
    AUTO_UTF8 name_text = utf8_of(name);
    profd_name_t handle = profd_name(category_text.bytes, name_text.bytes);
    if (entry->name == name && entry->category == category)
        entry->handle = handle;
    return handle;
}

profd_name_t names_handle_if_usual(PyObject *category, PyObject *name)
{
    struct entry *entry = entry_for(category, name);
    if (UNLIKELY(entry->name != name || entry->category != category)) {
        keep(entry, category, name);
        return 0;
    }
    if (LIKELY(entry->handle != 0) || lookups == MOST_LOOKUPS)
        return entry->handle;
    lookups++;
    return look_up(entry, category, name);
}

profd_name_t names_handle(PyObject *category, PyObject *name)
{
    profd_name_t handle = names_handle_if_usual(category, name);
    return handle ? handle : look_up(entry_for(category, name), category, name);
}
