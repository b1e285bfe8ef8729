#include "client/lib/shared_memory.h"

#include "client/lib/resource_limits.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

struct shared_memory shared_memory = {.memfd = {.number = -1}};

static size_t fixed_part_size(void)
{
    return REGION_QUEUE_OFFSET + limits.queue;
}

static void create_memfd(void)
{
    /* Growing a file past the limit would kill the program with SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || limit.rlim_cur < fixed_part_size() + limits.slot)
        return;
    size_t size = MIN(fixed_part_size() + REGION_MAX_SLOTS * limits.slot, limit.rlim_cur);
    struct descriptor memfd =
        descriptor_adopt(memfd_create("profd", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (memfd.number < 0 || ftruncate(memfd.number, (off_t)size) < 0 ||
        fcntl(memfd.number, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0) {
        descriptor_close(&memfd);
        return;
    }
    shared_memory.memfd = memfd;
    shared_memory.file_size = size;
}

int shared_memory_create(size_t names_capacity)
{
    create_memfd();
    bool is_shared = shared_memory.memfd.number >= 0;
    if (!is_shared)
        debug_log("cannot share memory with the daemon; a crash will lose the last events");
    shared_memory.head_size = REGION_NAMES_OFFSET + names_capacity;
    struct region_header *header =
        map_sparsely(shared_memory.memfd.number, 0, shared_memory.head_size);
    if (!header) {
        descriptor_close(&shared_memory.memfd);
        return -ENOMEM;
    }
    *header = (struct region_header){
        .magic = REGION_MAGIC,
        .version = REGION_VERSION,
        .use_tsc = ticks_can_use_tsc(),
        .queue_size = limits.queue,
        .slot_size = limits.slot,
        .has_private_slots = !is_shared,
        .alive_time = monotonic_now(),
    };
    shared_memory.ring_words = region_ring_words(header);
    shared_memory.header = header;
    return 0;
}

bool shared_memory_map_queue(void)
{
    shared_memory.queue =
        map_sparsely(shared_memory.memfd.number, REGION_QUEUE_OFFSET, limits.queue);
    return shared_memory.queue != NULL;
}

void shared_memory_drop_queue(void)
{
    if (shared_memory.queue)
        munmap(shared_memory.queue, limits.queue);
    shared_memory.queue = NULL;
}

struct slot *shared_memory_map_slot(size_t index)
{
    struct region_header *header = shared_memory.header;
    size_t offset = region_slot_offset(header, index);
    bool is_shared = offset + header->slot_size <= shared_memory.file_size &&
                     descriptor_is_ours(&shared_memory.memfd);
    /* Without a sender, nobody would ever read a private one. */
    if (index >= limits.slot_count || (!is_shared && !shared_memory.queue))
        return NULL;
    struct slot *slot =
        map_sparsely(is_shared ? shared_memory.memfd.number : -1, offset, header->slot_size);
    if (slot && is_shared)
        header->slot_count = (uint32_t)index + 1;
    else if (slot)
        STORE_RELAXED(header->has_private_slots, 1);
    return slot;
}

void shared_memory_drop(void)
{
    if (shared_memory.header)
        munmap(shared_memory.header, shared_memory.head_size);
    shared_memory_drop_queue();
    descriptor_close(&shared_memory.memfd);
    shared_memory = (struct shared_memory){.memfd = NO_DESCRIPTOR};
}

void shared_memory_count_loss(struct loss_counter *counter, uint64_t events, uint64_t first_ticks)
{
    uint64_t now = ticks_read(shared_memory.header->use_tsc);
    if (LOAD_RELAXED(counter->count) == LOAD_ACQUIRE(counter->reported))
        STORE_RELAXED(counter->first_ticks, first_ticks ? first_ticks : now);
    STORE_RELAXED(counter->last_ticks, now);
    __atomic_fetch_add(&counter->count, events, __ATOMIC_RELEASE);
}
