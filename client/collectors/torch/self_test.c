/* What the self-test cannot do from Python. */
#include "client/collectors/torch/library.h"
#include "client/collectors/torch/operators.h"
#include "client/collectors/torch/trial.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

enum {
    SMALLEST_PAGE = 4096,
    /* Over ten times the size of any at::RecordFunction so far. */
    ROOM_FOR_CALL = 8192,
};

/* A pipe works where a sandbox forbids process_vm_readv. */
size_t profd_torch_copy(void *destination, const void *source, size_t size)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return 0;
    size_t done = 0;
    while (done < size) {
        const char *next = (const char *)source + done;
        size_t part = MIN(size - done, SMALLEST_PAGE - (uintptr_t)next % SMALLEST_PAGE);
        if (write(ends[1], next, part) != (ssize_t)part ||
            read(ends[0], (char *)destination + done, part) != (ssize_t)part)
            break;
        done += part;
    }
    close(ends[0]);
    close(ends[1]);
    return done;
}

/* ---- Watching this thread's calls ---- */

static _Thread_local struct {
    void (*watcher)(const struct call *call, const char *name);
    uint64_t handle;
    bool showed_calls;
    uint64_t paused[8];
    size_t paused_count;
    const struct call *begun;
    const struct call *ended;
} watch;

static void **watch_begin(void **context, const struct call *call)
{
    *context = NULL;
    watch.begun = call;
    if (watch.watcher)
        watch.watcher(call, pytorch.name_of(call));
    return context;
}
RETURNS_OBJECT(watch_begin);

static void watch_end(const struct call *call, void *context)
{
    watch.ended = context ? NULL : call;
}

bool profd_torch_show_calls(bool shows)
{
    bool before = pytorch.shows_calls();
    pytorch.show_calls(shows);
    return before;
}

/* What follows each callback in a thread's list. */
struct entry_end {
    bool is_enabled;
    uint64_t handle;
};

static size_t size_of_list(void)
{
    return (size_t)(pytorch.thread_callbacks()->end - pytorch.thread_callbacks()->start);
}

static struct entry_end entry_that_ends_at(size_t offset)
{
    struct entry_end entry;
    memcpy(&entry, pytorch.thread_callbacks()->start + offset - sizeof entry, sizeof entry);
    return entry;
}

/* Or torch.profiler would show the self-test. The watcher's own entry, which is the last, gives the
 * size of an entry and proves its form. */
static void pause_other_callbacks(size_t size_of_others)
{
    size_t size = size_of_list() - size_of_others;
    if (size <= sizeof(struct entry_end) || size_of_others % size != 0 ||
        entry_that_ends_at(size_of_list()).handle != watch.handle)
        return;
    for (size_t end = size; end <= size_of_others; end += size) {
        struct entry_end entry = entry_that_ends_at(end);
        if (entry.is_enabled && watch.paused_count < COUNT_OF(watch.paused)) {
            pytorch.disable_callback(entry.handle);
            watch.paused[watch.paused_count++] = entry.handle;
        }
    }
}

static void start_watching(void)
{
    struct callback callback =
        library_callback(ENTRY_OF(watch_begin), watch_end, NEEDS_INPUTS_AND_IDS);
    watch.showed_calls = profd_torch_show_calls(true);
    size_t size_of_others = size_of_list();
    watch.handle = pytorch.add_thread_callback(&callback, callback);
    pause_other_callbacks(size_of_others);
}

static void stop_watching(void)
{
    pytorch.remove_callback(watch.handle);
    while (watch.paused_count > 0)
        pytorch.enable_callback(watch.paused[--watch.paused_count]);
    pytorch.show_calls(watch.showed_calls);
}

void profd_torch_watch(void (*watcher)(const struct call *call, const char *name))
{
    watch.watcher = watcher;
    operators_ignore_ranges(watcher != NULL);
    if (watcher)
        start_watching();
    else
        stop_watching();
}

void profd_torch_make_call(uint8_t scope, bool is_async, struct call *room, void *copy, size_t size)
{
    start_watching();
    pytorch.make_call(room, scope);
    if (is_async)
        pytorch.make_async(room);
    memcpy(copy, room, size);
    pytorch.destroy_call(room);
    stop_watching();
}

/* ---- The first calls ---- */

/* Uses each function as the collector will, but for those that would leave a callback behind. */
static bool callbacks_work(const void *unused)
{
    (void)unused;
    _Alignas(64) char room[ROOM_FOR_CALL];
    struct call *call = (struct call *)room;
    start_watching();
    pytorch.disable_callback(watch.handle);
    pytorch.enable_callback(watch.handle);
    pytorch.make_call(call, SCOPE_RANGE);
    pytorch.make_async(call);
    pytorch.begin_call(call);
    bool has_no_name = strcmp(pytorch.name_of(call), "") == 0;
    pytorch.destroy_call(call);
    stop_watching();
    return has_no_name && watch.begun == call && watch.ended == call && pytorch.thread() != 0 &&
           pytorch.next_sequence() <= INT64_MAX;
}

const char *profd_torch_open(bool rehearses)
{
    const char *reason = library_open();
    if (reason || !rehearses)
        return reason;
    return trial_in_child(callbacks_work, NULL, "its callbacks failed in a child process");
}

/* ---- Numbers ---- */

uint64_t profd_torch_thread(void)
{
    return pytorch.thread();
}

uint64_t profd_torch_sequence(void)
{
    return pytorch.next_sequence();
}

static void rewind_among(uint64_t *words, size_t count, uint64_t earlier)
{
    uint64_t now = pytorch.next_sequence();
    for (uint64_t *word = words; word < words + count; word++) {
        if (*word != now)
            continue;
        *word = earlier;
        if (pytorch.next_sequence() == earlier)
            return;
        *word = now;
    }
}

static int rewind_in_library(struct dl_phdr_info *library, size_t size, void *earlier)
{
    (void)size;
    if (!strstr(library->dlpi_name, "/libtorch_cpu.so") || !library->dlpi_tls_data)
        return 0;
    for (size_t index = 0; index < library->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[index];
        if (segment->p_type == PT_TLS && segment->p_align >= sizeof(uint64_t))
            rewind_among(library->dlpi_tls_data, segment->p_memsz / sizeof(uint64_t),
                         *(uint64_t *)earlier);
    }
    return 1;
}

/* The number has no setter. It is the one of this thread's variables that its getter follows. */
void profd_torch_rewind_sequence(uint64_t earlier)
{
    if (pytorch.next_sequence() != earlier)
        dl_iterate_phdr(rewind_in_library, &earlier);
}
