#include "client/lib/description.h"

#include "client/include/profd_python.h"
#include "client/lib/isolation.h"
#include "client/lib/sender.h"
#include "common/redact.h"
#include "common/utf8.h"

enum {
    MAX_KEY_SIZE = 63,
};

struct property {
    Profd__Property message;
    char key[MAX_KEY_SIZE + 1];
    char value[MAX_PROPERTY_SIZE + 1];
};

static struct {
    uint64_t version;
    char name[MAX_GIVEN_NAME_SIZE + 1];
    bool has_rank;
    Profd__Number rank;
    Profd__Number world_size;
    struct property properties[MAX_PROPERTIES];
    Profd__Property *messages[MAX_PROPERTIES];
    size_t count;
} description;

uint64_t description_version(void)
{
    return description.version;
}

const char *description_name(void)
{
    return description.name[0] ? description.name : NULL;
}

void description_add_to_process(Profd__Process *process)
{
    process->properties = description.messages;
    process->n_properties = description.count;
    if (description.name[0])
        process->name = description.name;
    if (description.has_rank) {
        process->rank = &description.rank;
        process->world_size = &description.world_size;
    }
}

void description_add_to_batch(Profd__Batch *batch)
{
    batch->properties = description.messages;
    batch->n_properties = description.count;
    batch->rank = description.has_rank ? &description.rank : NULL;
    batch->world_size = description.has_rank ? &description.world_size : NULL;
}

void description_after_fork_in_child(void)
{
    description.name[0] = '\0';
}

static void copy_string(char *destination, const char *string, size_t most)
{
    AUTO_BUFFER redacted = {0};
    redact(&redacted, text_of(string), FORM_TEXT);
    struct cut_text cut = utf8_cut(buffer_text(&redacted), most);
    utf8_copy_cut(destination, cut);
    destination[cut.size] = '\0';
}

/* The sender is woken, as a process that ends abruptly takes what it has not sent with it. */
static void unlock_changed(void)
{
    description.version++;
    sender_unlock();
    sender_wake();
}

static struct property *property_of(const char *key)
{
    for (size_t index = 0; index < description.count; index++) {
        if (strncmp(description.properties[index].key, key, MAX_KEY_SIZE) == 0)
            return &description.properties[index];
    }
    if (description.count == MAX_PROPERTIES)
        return NULL;
    struct property *property = &description.properties[description.count];
    profd__property__init(&property->message);
    property->message.key = property->key;
    property->message.value = property->value;
    copy_string(property->key, key, MAX_KEY_SIZE);
    description.messages[description.count++] = &property->message;
    return property;
}

void profd_collector_set_property(const char *key, const char *value)
{
    ISOLATED_SECTION(section);
    sender_lock();
    struct property *property = key ? property_of(key) : NULL;
    if (property)
        copy_string(property->value, value, MAX_PROPERTY_SIZE);
    unlock_changed();
}

void profd_collector_set_rank(int64_t rank, int64_t world_size)
{
    ISOLATED_SECTION(section);
    sender_lock();
    profd__number__init(&description.rank);
    profd__number__init(&description.world_size);
    description.rank.value = rank;
    description.world_size.value = world_size;
    description.has_rank = true;
    unlock_changed();
}

void profd_collector_name_process(const char *name)
{
    ISOLATED_SECTION(section);
    sender_lock();
    copy_string(description.name, name, MAX_GIVEN_NAME_SIZE);
    unlock_changed();
}
