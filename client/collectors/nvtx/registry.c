#include "client/collectors/nvtx/registry.h"

#include "client/collectors/nvtx/table.h"
#include "client/collectors/nvtx/wide.h"

#define DEFAULT_CATEGORY "nvtx"

enum {
    DEFAULT_DOMAIN,
    OVERFLOW_DOMAIN,
};

/* Its address is the handle of whatever found no room. */
static char overflow;

static uint32_t last_domain = OVERFLOW_DOMAIN;

static struct text bounded(const char *string)
{
    return string ? (struct text){string, strnlen(string, LONGEST_TEXT)} : text_of("");
}

/* ---- Domains ---- */

static void number_domain(struct entry *entry)
{
    uint32_t number = __atomic_add_fetch(&last_domain, 1, __ATOMIC_RELAXED);
    uint32_t none = 0;
    __atomic_compare_exchange_n(&entry->value, &none,
                                number < MAX_DOMAINS ? number : OVERFLOW_DOMAIN, false,
                                __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

void *registry_add_domain(const char *name)
{
    if (!name || !name[0])
        return NULL;
    bool has_room = LOAD_RELAXED(last_domain) + 1 < MAX_DOMAINS;
    struct entry *entry = has_room ? table_intern(SCOPE_DOMAIN, bounded(name))
                                   : table_find(SCOPE_DOMAIN, bounded(name));
    if (!entry)
        return &overflow;
    if (LOAD_RELAXED(entry->value) == 0)
        number_domain(entry);
    return entry;
}

struct domain registry_domain(const void *handle)
{
    if (!handle)
        return (struct domain){DEFAULT_DOMAIN, DEFAULT_CATEGORY};
    const struct entry *entry = table_entry_of(handle);
    uint32_t number = handle == &overflow ? OVERFLOW_DOMAIN : DEFAULT_DOMAIN;
    if (entry && entry->scope == SCOPE_DOMAIN)
        number = LOAD_RELAXED(entry->value);
    if (entry && number > OVERFLOW_DOMAIN)
        return (struct domain){number, entry->text};
    return (struct domain){number,
                           number == DEFAULT_DOMAIN ? DEFAULT_CATEGORY : "(too many NVTX domains)"};
}

/* ---- Strings ---- */

void *registry_add_string(struct domain domain, const char *string)
{
    struct entry *entry = table_intern(domain.number, bounded(string));
    return entry ? (void *)entry : &overflow;
}

const char *registry_string(const void *handle)
{
    const struct entry *entry = table_entry_of(handle);
    if (entry)
        return entry->size > 0 ? entry->text : UNNAMED;
    return handle == &overflow ? "(too many NVTX names)" : UNNAMED;
}

profd_name_t registry_name(struct domain domain, const void *handle)
{
    struct entry *entry = table_entry_of(handle);
    if (entry && entry->scope != domain.number) {
        handle = registry_add_string(domain, entry->text);
        entry = table_entry_of(handle);
    }
    profd_name_t name = entry ? LOAD_ACQUIRE(entry->value) : 0;
    if (LIKELY(name != 0))
        return name;
    name = profd_name(domain.name, registry_string(handle));
    if (entry)
        STORE_RELEASE(entry->value, name);
    return name;
}

/* ---- Categories ---- */

void registry_name_category(struct domain domain, uint32_t category, const char *name)
{
    uint32_t key[] = {domain.number, category};
    struct entry *entry = table_intern(SCOPE_CATEGORY, (struct text){(char *)key, sizeof key});
    const struct entry *text = name ? table_intern(SCOPE_CATEGORY_NAME, bounded(name)) : NULL;
    if (entry)
        STORE_RELEASE(entry->value, text ? table_place_of(text) : 0);
}

const char *registry_category(struct domain domain, uint32_t category)
{
    uint32_t key[] = {domain.number, category};
    const struct entry *entry = table_find(SCOPE_CATEGORY, (struct text){(char *)key, sizeof key});
    uint32_t place = entry ? LOAD_ACQUIRE(entry->value) : 0;
    return place ? table_at(place)->text : NULL;
}
