/* What a program sets up before it uses it: domains, strings and the names of categories. */
#pragma once

#include "client/include/profd.h"
#include "common/base.h"

#define UNNAMED "(unnamed)"

/* With the default one, and one that all share which come too late. */
enum {
    MAX_DOMAINS = 1024
};

struct domain {
    uint32_t number;
    const char *name;
};

/* Equal names give one domain, whichever shared object asks. */
void *registry_add_domain(const char *name);
struct domain registry_domain(const void *handle);

/* Never NULL. Once the table is full, the handle stands for a text that says so. */
void *registry_add_string(struct domain domain, const char *string);
const char *registry_string(const void *handle);

/* The string as an event's name, with the domain as its category. */
profd_name_t registry_name(struct domain domain, const void *handle);

void registry_name_category(struct domain domain, uint32_t category, const char *name);

/* NULL if it has no name. */
const char *registry_category(struct domain domain, uint32_t category);
