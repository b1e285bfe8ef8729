#include "client/lib/birth_stacks.h"

#include "client/lib/modules.h"
#include "client/lib/shared_memory.h"
#include "common/string_table.h"

#include <inttypes.h>

/* Of the room for names, which is the program's. */
#define MAX_NAME_BYTES (4 * MIB)

enum {
    MAX_FRAMES = 32,
    MAX_OWN_FRAMES = 6,
    MAX_KNOWN_STACKS = 4096,
};

/* Under the lock of modules.c, which also keeps a fork from finding the unwinder in the loader. */
static struct {
    struct string_table known; /* each is a list of addresses */
    profd_name_t names[MAX_KNOWN_STACKS];
    uint64_t load_count; /* another library may since have been put at those addresses */
    profd_name_t newest_name;
    size_t name_bytes;
} stacks;

static bool is_profd_itself(struct buffer *place)
{
    const char *path = buffer_string(place);
    return ends_with(path, "/libprofd_preload.so") || ends_with(path, "/libprofd.so.1");
}

static void append_frame(struct buffer *text, struct module_place *place)
{
    buffer_printf(text, "%" PRIxPTR " %s ", place->offset,
                  place->build_id.size > 0 ? buffer_string(&place->build_id) : "-");
    for (const char *letter = buffer_string(&place->path); *letter; letter++)
        buffer_append(text, *letter == '\n' ? "?" : letter, 1);
    buffer_append_byte(text, '\n');
    text->failed |= place->build_id.failed || place->path.failed;
}

static void describe(struct buffer *text, const uintptr_t *addresses, size_t count)
{
    AUTO_FREE struct module_place *places = calloc(count + 1, sizeof *places);
    text->failed |= !places;
    if (!places)
        return;
    modules_locate(addresses, places, count);
    size_t kept = 0;
    for (struct module_place *place = places; place < places + count; place++) {
        if (kept < MAX_FRAMES && !is_profd_itself(&place->path)) {
            append_frame(text, place);
            kept++;
        }
        buffer_free(&place->build_id);
        buffer_free(&place->path);
    }
}

static profd_name_t make_name(const uintptr_t *addresses, size_t count)
{
    if (stacks.name_bytes > MAX_NAME_BYTES)
        return NAME_OVERFLOW;
    AUTO_BUFFER text = {0};
    describe(&text, addresses, count);
    const char *whole = buffer_string(&text);
    profd_name_t name = text.failed ? NAME_OVERFLOW : profd_name("profd.thread", whole);
    if (name > stacks.newest_name) {
        stacks.newest_name = name;
        stacks.name_bytes += text.size;
    }
    return name;
}

static profd_name_t find_name(const uintptr_t *addresses, size_t count, uint64_t load_count)
{
    if (load_count != stacks.load_count || stacks.known.count == MAX_KNOWN_STACKS)
        string_table_clear(&stacks.known);
    stacks.load_count = load_count;
    size_t known_count = stacks.known.count;
    int index = string_table_intern(
        &stacks.known, (struct text){(const char *)addresses, count * sizeof *addresses});
    if (index < 0)
        return NAME_OVERFLOW;
    if ((size_t)index == known_count)
        stacks.names[index] = make_name(addresses, count);
    return stacks.names[index];
}

profd_name_t birth_stack_name(profd_unwind_t *unwind)
{
    uintptr_t addresses[MAX_FRAMES + MAX_OWN_FRAMES];
    uint64_t load_count = modules_lock();
    profd_name_t name = find_name(addresses, unwind(addresses, COUNT_OF(addresses)), load_count);
    modules_unlock();
    if (name == NAME_OVERFLOW)
        shared_memory_count_loss(&shared_memory.header->losses[PROFD__LOSS_REASON__THREADS], 1, 0);
    return name;
}

void birth_stacks_drop(void)
{
    string_table_free(&stacks.known);
}
