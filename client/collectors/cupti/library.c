#include "client/collectors/cupti/library.h"

#include "common/buffer.h"
#include "common/locations.h"

#include <dlfcn.h>
#include <errno.h>

struct cupti cupti;

enum {
    NEWEST_MAJOR = 13,
    OLDEST_MAJOR = 12,
};

static void *open_named(const char *folder, int major, int flags)
{
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%slibcupti.so.%d", folder, major);
    return path.failed ? NULL : dlopen(buffer_string(&path), RTLD_NOW | RTLD_LOCAL | flags);
}

/* Appends the folder of a library that the process has loaded, with its slash. */
static bool append_folder_of(struct buffer *folder, const char *library, const char *symbol)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        return false;
    Dl_info info;
    const char *slash = dladdr(dlsym(handle, symbol), &info) && info.dli_fname
                            ? strrchr(info.dli_fname, '/')
                            : NULL;
    if (slash)
        buffer_append(folder, info.dli_fname, (size_t)(slash + 1 - info.dli_fname));
    dlclose(handle);
    return slash != NULL;
}

static void *open_under(const char *root, int major)
{
    /* As NVIDIA's packages for CUDA 13 and 12, and the toolkit, lay it out. */
    static const char *const places[] = {"", "../../cuda_cupti/lib/", "../extras/CUPTI/lib64/",
                                         "../../../extras/CUPTI/lib64/"};
    void *handle = NULL;
    for (size_t index = 0; index < COUNT_OF(places) && !handle; index++) {
        AUTO_BUFFER folder = {0};
        buffer_printf(&folder, "%s%s", root, places[index]);
        handle = open_named(buffer_string(&folder), major, 0);
    }
    return handle;
}

/* The one that came with the process's runtime suits its driver. */
static void *open_beside_runtime(void)
{
    void *handle = NULL;
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR && !handle; major--) {
        AUTO_BUFFER runtime = {0};
        AUTO_BUFFER folder = {0};
        buffer_printf(&runtime, "libcudart.so.%d", major);
        if (!append_folder_of(&folder, buffer_string(&runtime), "cudaMalloc"))
            continue;
        handle = open_under(buffer_string(&folder), major);
        handle = handle ? handle : open_named("", major, 0);
    }
    return handle;
}

static void *open_installed(int major)
{
    const char *home = environment_value("CUDA_HOME");
    AUTO_BUFFER toolkit = {0};
    buffer_printf(&toolkit, "%s/lib64/", home ? home : "/usr/local/cuda");
    void *handle = open_named("", major, 0);
    return handle ? handle : open_under(buffer_string(&toolkit), major);
}

/* Opening any other path would make a second instance beside one that is loaded. */
static void *open_library(const char *chosen)
{
    void *handle = NULL;
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR && !handle; major--)
        handle = open_named("", major, RTLD_NOLOAD);
    if (!handle && chosen)
        return dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
    handle = handle ? handle : open_beside_runtime();
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR && !handle; major--)
        handle = open_installed(major);
    return handle;
}

#define SYMBOL(name, is_needed)                                                                    \
    {                                                                                              \
        "cupti" #name, offsetof(struct cupti, name), is_needed                                     \
    }

static int find_symbols(void *handle, struct cupti *found, struct failure *failure)
{
    static const struct {
        const char *name;
        size_t offset;
        bool is_needed;
    } symbols[] = {
        SYMBOL(GetVersion, true),
        SYMBOL(GetResultString, true),
        SYMBOL(GetCallbackName, true),
        SYMBOL(Subscribe, true),
        SYMBOL(Unsubscribe, false),
        SYMBOL(EnableCallback, true),
        SYMBOL(SetThreadIdType, true),
        SYMBOL(ActivityRegisterTimestampCallback, true),
        SYMBOL(ActivitySetAttribute, true),
        SYMBOL(ActivityRegisterCallbacks, true),
        SYMBOL(ActivityEnable, true),
        SYMBOL(ActivityDisable, true),
        SYMBOL(ActivityFlushAll, true),
        SYMBOL(ActivityGetNextRecord, true),
        SYMBOL(ActivityGetNumDroppedRecords, true),
        SYMBOL(GetTimestamp, false),
        SYMBOL(ActivityEnableAndDump, false),
        SYMBOL(ActivityEnableRuntimeApi, false),
        SYMBOL(ActivityEnableDriverApi, false),
    };
    for (size_t index = 0; index < COUNT_OF(symbols); index++) {
        void *address = dlsym(handle, symbols[index].name);
        if (!address && symbols[index].is_needed)
            return FAIL(failure, -ENOSYS, "this libcupti lacks %s; profd needs CUDA 12 or later",
                        symbols[index].name);
        memcpy((char *)found + symbols[index].offset, &address, sizeof address);
    }
    return 0;
}

int library_load(struct failure *failure)
{
    if (cupti.version != 0)
        return 0;
    const char *chosen = environment_value("PROFD_CUPTI");
    void *handle = open_library(chosen);
    struct cupti found = {0};
    int result = 0;
    if (!handle && chosen)
        result = FAIL(failure, -ENOENT, "PROFD_CUPTI cannot be loaded: %.600s", dlerror());
    else if (!handle)
        result = FAIL(failure, -ENOENT,
                      "libcupti.so.13 and .12 were not found; install NVIDIA's nvidia-cuda-cupti, "
                      "or set PROFD_CUPTI to the library's path");
    else
        result = find_symbols(handle, &found, failure);
    if (result < 0)
        return result;
    if (!found.GetVersion || found.GetVersion(&found.version) != CUPTI_SUCCESS ||
        found.version < OLDEST_CUPTI)
        return FAIL(failure, -ENOTSUP, "this libcupti has version %u; profd needs CUDA 12 or later",
                    found.version);
    cupti = found;
    return 0;
}

const char *library_result_name(CUptiResult result)
{
    const char *name = NULL;
    return cupti.GetResultString(result, &name) == CUPTI_SUCCESS && name ? name
                                                                         : "an unknown error";
}
