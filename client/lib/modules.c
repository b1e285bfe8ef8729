#include "client/lib/modules.h"

#include "common/clock.h"
#include "common/elf_identity.h"
#include "common/procfs.h"
#include "common/string_table.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>

/* These keep a Hello inside one frame. */
enum {
    MAX_MODULES = 4096,
    MAX_PATH_BYTES = 1 << 20,
};

/* Held across fork as well: a child would inherit the loader's lock in the held state. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* after births, before sender */

static struct {
    Profd__Module *list[MAX_MODULES];
    size_t count;
    size_t path_bytes;
    struct string_table seen;
    unsigned long long load_count;
    const char *own_path;
    bool is_in_loader;
    bool is_locked_for_fork;
} modules;

/* A scan that has not got in for this long is waiting for the loader's lock. If the forking thread
 * is the one that holds that, waiting for the scan would never end. */
void modules_before_fork(void)
{
    int64_t deadline = monotonic_now() + 20 * MILLISECOND;
    bool is_locked = false;
    while (!(is_locked = pthread_mutex_trylock(&lock) == 0) &&
           (LOAD_ACQUIRE(modules.is_in_loader) || monotonic_now() < deadline))
        sleep_for(20 * MICROSECOND);
    modules.is_locked_for_fork = is_locked;
}

void modules_after_fork(void)
{
    if (modules.is_locked_for_fork)
        pthread_mutex_unlock(&lock);
}

static const char *loaded_address(const struct dl_phdr_info *object, const ElfW(Phdr) * segment)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers */
    return (const char *)(object->dlpi_addr + segment->p_vaddr);
}

static size_t inspect_segments(const struct dl_phdr_info *object, struct buffer *build_id)
{
    size_t size = 0;
    for (size_t index = 0; index < object->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[index];
        if (segment->p_type == PT_LOAD)
            size = MAX(size, segment->p_vaddr + segment->p_memsz);
        else if (segment->p_type == PT_NOTE && build_id->size == 0)
            elf_append_build_id(build_id, loaded_address(object, segment), segment->p_memsz,
                                segment->p_align == 8 ? 8 : 4);
    }
    return size;
}

/* ThreadSanitizer cannot see the loader's lock, and forgives reading a name but not the NUL after
 * it. So that it prints nothing in a job that it checks, none of its interceptors gets the
 * original. */
__attribute__((no_sanitize("thread"))) static const char *
copy_name(const struct dl_phdr_info *object, struct buffer *copy)
{
    for (const volatile char *letter = object->dlpi_name; *letter; letter++)
        buffer_append_byte(copy, *letter);
    return buffer_string(copy);
}

/* Links are resolved, because the file's real name usually carries the library's version. */
static void append_path(struct buffer *path, const char *name)
{
    AUTO_FREE char *real = strchr(name, '/') ? realpath(name, NULL) : NULL;
    if (name[0] == '\0')
        procfs_executable(path);
    else
        buffer_append_string(path, real ? real : name);
}

static bool is_new(const struct dl_phdr_info *object, const char *name, struct buffer *build_id)
{
    AUTO_BUFFER key = {0};
    buffer_printf(&key, "%jx %s %s", (uintmax_t)object->dlpi_addr, buffer_string(build_id), name);
    size_t known = modules.seen.count;
    return string_table_intern(&modules.seen, buffer_text(&key)) == (int)known;
}

static bool holds(const struct dl_phdr_info *object, uintptr_t address)
{
    for (size_t index = 0; index < object->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[index];
        uintptr_t offset = address - (object->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz)
            return true;
    }
    return false;
}

static bool holds_this_code(const struct dl_phdr_info *object)
{
    return holds(object, (uintptr_t)&modules);
}

static void add(const struct dl_phdr_info *object)
{
    AUTO_BUFFER build_id = {0};
    size_t size = inspect_segments(object, &build_id);
    AUTO_BUFFER copy = {0};
    const char *name = copy_name(object, &copy);
    if (modules.count == MAX_MODULES || modules.path_bytes > MAX_PATH_BYTES || copy.failed ||
        !is_new(object, name, &build_id))
        return;
    AUTO_BUFFER path = {0};
    append_path(&path, name);
    Profd__Module *module =
        path.failed ? NULL : malloc(sizeof *module + path.size + build_id.size + 2);
    if (!module)
        return;
    profd__module__init(module);
    module->path = (char *)(module + 1);
    module->build_id = stpcpy(module->path, buffer_string(&path)) + 1;
    stpcpy(module->build_id, buffer_string(&build_id));
    module->address = object->dlpi_addr;
    module->size = size;
    module->seen = (uint64_t)monotonic_now();
    if (!modules.own_path && holds_this_code(object))
        modules.own_path = module->path;
    modules.path_bytes += path.size;
    modules.list[modules.count] = module;
    STORE_RELEASE(modules.count, modules.count + 1);
}

static int visit(struct dl_phdr_info *object, size_t size, void *is_first)
{
    (void)size;
    STORE_RELEASE(modules.is_in_loader, true);
    if (*(bool *)is_first && object->dlpi_adds == modules.load_count)
        return 1;
    *(bool *)is_first = false;
    modules.load_count = object->dlpi_adds;
    add(object);
    return 0;
}

static void scan(void)
{
    bool is_first = modules.count > 0;
    dl_iterate_phdr(visit, &is_first);
}

void modules_scan(bool may_wait)
{
    if ((may_wait ? pthread_mutex_lock(&lock) : pthread_mutex_trylock(&lock)) != 0)
        return;
    scan();
    modules_unlock();
}

uint64_t modules_lock(void)
{
    pthread_mutex_lock(&lock);
    scan();
    return modules.load_count;
}

void modules_unlock(void)
{
    STORE_RELEASE(modules.is_in_loader, false);
    pthread_mutex_unlock(&lock);
}

struct search {
    const uintptr_t *addresses;
    struct module_place *places;
    size_t count;
};

static int locate_in(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    const struct search *search = context;
    AUTO_BUFFER name = {0};
    AUTO_BUFFER path = {0};
    for (size_t index = 0; index < search->count; index++) {
        struct module_place *place = &search->places[index];
        if (!holds(object, search->addresses[index]))
            continue;
        if (path.size == 0)
            append_path(&path, copy_name(object, &name));
        place->offset -= object->dlpi_addr;
        buffer_append(&place->path, path.data, path.size);
        inspect_segments(object, &place->build_id);
    }
    return 0;
}

void modules_locate(const uintptr_t *addresses, struct module_place *places, size_t count)
{
    for (size_t index = 0; index < count; index++)
        places[index] = (struct module_place){.offset = addresses[index]};
    dl_iterate_phdr(locate_in, &(struct search){addresses, places, count});
}

Profd__Module **modules_list(size_t *count)
{
    *count = LOAD_ACQUIRE(modules.count);
    return modules.list;
}

const char *modules_own_path(void)
{
    return modules.own_path ? modules.own_path : "";
}

static int find_own_name(struct dl_phdr_info *object, size_t size, void *name)
{
    (void)size;
    if (!holds_this_code(object))
        return 0;
    *(const char **)name = object->dlpi_name;
    return 1;
}

void modules_pin_library(void)
{
    const char *name = "";
    dl_iterate_phdr(find_own_name, (void *)&name);
    /* Naming dlopen outright would make the linker warn about every fully static program. */
    __typeof__(dlopen) *open_library =
        name[0] ? (__typeof__(dlopen) *)dlsym(RTLD_DEFAULT, "dlopen") : NULL;
    if (open_library)
        open_library(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

void modules_drop(void)
{
    for (size_t index = 0; index < modules.count; index++)
        free(modules.list[index]);
    string_table_free(&modules.seen);
    modules.count = 0;
    modules.path_bytes = 0;
    modules.own_path = NULL;
    if (!modules.is_locked_for_fork)
        pthread_mutex_init(&lock, NULL);
}
