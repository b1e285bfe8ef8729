#include "client/formats/import/sorter.h"

#include "common/clock.h"
#include "common/temporary_file.h"

#include <errno.h>
#include <unistd.h>

#define RUN_SIZE (16 * MIB)
#define MERGE_MEMORY (32 * MIB)
#define WRITE_SIZE (256 * KIB)

/* GPU work comes after its launch even where the two clocks disagree a little. */
#define WORK_DELAY (100 * MILLISECOND)

struct sort_entry {
    int64_t ts;
    uint64_t rank;
    size_t place; /* in `records`, or in the heap the run; either keeps the file's order */
};

struct run {
    uint64_t position;
    uint64_t end;
    struct buffer bytes;
    size_t used;
};

static inline struct sort_entry entry_of(const struct import_record *record, size_t place)
{
    const uint64_t longest = (uint64_t)1 << 62;
    uint64_t rank = longest + record->kind;
    if (record->kind <= RECORD_OF_END)
        rank = 0;
    else if (record->kind <= RECORD_OF_WORK)
        rank = longest - (uint64_t)record->dur;
    else if (record->kind <= RECORD_OF_ASYNC_SPAN)
        rank = longest + RECORD_OF_ASYNC_BEGIN;
    return (struct sort_entry){record->ts + (record->kind == RECORD_OF_WORK ? WORK_DELAY : 0), rank,
                               place};
}

static inline bool is_before(const struct sort_entry *a, const struct sort_entry *b)
{
    if (LIKELY(a->ts != b->ts))
        return a->ts < b->ts;
    return a->rank != b->rank ? a->rank < b->rank : a->place < b->place;
}

/* ---- In memory ---- */

/* Traces are nearly in order, so a merge moves only the parts of its halves that overlap. */
static void merge_sort(struct sort_entry *entries, size_t count, struct sort_entry *spare)
{
    if (count < 2)
        return;
    struct sort_entry *middle = entries + count / 2;
    struct sort_entry *end = entries + count;
    merge_sort(entries, count / 2, spare);
    merge_sort(middle, (size_t)(end - middle), spare);
    struct sort_entry *place = middle;
    while (place > entries && is_before(middle, place - 1))
        place--;
    const struct sort_entry *left = spare;
    const struct sort_entry *left_end =
        mempcpy(spare, place, (size_t)(middle - place) * sizeof *place);
    const struct sort_entry *right = middle;
    while (left < left_end && right < end)
        *place++ = is_before(right, left) ? *right++ : *left++;
    memcpy(place, left, (size_t)(left_end - left) * sizeof *place);
}

static void sort_entries(struct sorter *sorter)
{
    AUTO_FREE struct sort_entry *spare = malloc((sorter->entry_count / 2 + 1) * sizeof *spare);
    if (spare)
        merge_sort(sorter->entries, sorter->entry_count, spare);
    else
        sorter->error = -ENOMEM;
}

static struct import_record *record_at(const struct buffer *bytes, size_t place)
{
    return (struct import_record *)(void *)(bytes->data + place);
}

/* ---- Runs on disk ---- */

static void write_out(struct sorter *sorter, struct buffer *bytes)
{
    sorter->error = bytes->failed ? -ENOMEM : sorter->error;
    for (size_t done = 0; done < bytes->size && !sorter->error;) {
        ssize_t size = write(sorter->file, bytes->data + done, bytes->size - done);
        sorter->error = size < 0 && errno != EINTR ? -errno : 0;
        done += (size_t)MAX(size, 0);
    }
    sorter->file_size += bytes->size;
    bytes->size = 0;
}

static void spill(struct sorter *sorter)
{
    if (!ARRAY_RESERVE(sorter->runs, sorter->run_capacity, sorter->run_count + 1))
        sorter->error = -ENOMEM;
    else if (sorter->run_count == 0 && (sorter->file = temporary_file_open(sorter->folder)) < 0)
        sorter->error = -errno;
    if (sorter->error)
        return;
    sort_entries(sorter);
    sorter->runs[sorter->run_count++] =
        (struct run){sorter->file_size, sorter->file_size + sorter->records.size};
    AUTO_BUFFER bytes = {0};
    for (size_t index = 0; index < sorter->entry_count; index++) {
        const struct import_record *record =
            record_at(&sorter->records, sorter->entries[index].place);
        buffer_append(&bytes, record, record->size);
        if (bytes.size >= WRITE_SIZE)
            write_out(sorter, &bytes);
    }
    write_out(sorter, &bytes);
    sorter->records.size = sorter->entry_count = 0;
}

struct import_record *sorter_reserve(struct sorter *sorter, size_t size)
{
    if (UNLIKELY(sorter->records.size + size > RUN_SIZE && sorter->entry_count > 0))
        spill(sorter);
    if (!buffer_reserve(&sorter->records, size) ||
        !ARRAY_RESERVE(sorter->entries, sorter->entry_capacity, sorter->entry_count + 1))
        sorter->error = -ENOMEM;
    return sorter->error ? NULL : record_at(&sorter->records, sorter->records.size);
}

void sorter_add(struct sorter *sorter, const struct import_record *record)
{
    sorter->entries[sorter->entry_count++] = entry_of(record, sorter->records.size);
    sorter->records.size += record->size;
    sorter->bytes += record->size;
    sorter->count++;
}

struct import_record *sorter_last(struct sorter *sorter)
{
    size_t count = sorter->entry_count;
    return count > 0 ? record_at(&sorter->records, sorter->entries[count - 1].place) : NULL;
}

/* ---- Merging them ---- */

static bool run_has(struct sorter *sorter, struct run *run, size_t size)
{
    struct buffer *bytes = &run->bytes;
    if (LIKELY(bytes->size - run->used >= size))
        return true;
    if (run->position == run->end)
        return false;
    bytes->size -= run->used;
    if (bytes->size > 0)
        memmove(bytes->data, bytes->data + run->used, bytes->size);
    run->used = 0;
    size_t share = MIN(MERGE_MEMORY / 2 / sorter->run_count, WRITE_SIZE);
    size_t wanted = (size_t)MIN(MAX(size, share) - bytes->size, run->end - run->position);
    if (!buffer_reserve(bytes, wanted))
        sorter->error = -ENOMEM;
    else if (pread(sorter->file, bytes->data + bytes->size, wanted, (off_t)run->position) !=
             (ssize_t)wanted)
        sorter->error = -EIO;
    run->position += wanted;
    bytes->size += sorter->error ? 0 : wanted;
    return !sorter->error;
}

static const struct import_record *first_of(struct sorter *sorter, struct run *run)
{
    bool has_one = run_has(sorter, run, sizeof(struct import_record)) &&
                   run_has(sorter, run, record_at(&run->bytes, run->used)->size);
    return has_one ? record_at(&run->bytes, run->used) : NULL;
}

static void sift_down(struct sorter *sorter, size_t place)
{
    struct sort_entry *heap = sorter->heap;
    struct sort_entry entry = heap[place];
    for (size_t child = 0; (child = 2 * place + 1) < sorter->heap_count; place = child) {
        child += child + 1 < sorter->heap_count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &entry))
            break;
        heap[place] = heap[child];
    }
    heap[place] = entry;
}

void sorter_sort(struct sorter *sorter)
{
    if (sorter->run_count == 0) {
        if (sorter->entry_count > 0)
            sort_entries(sorter);
        return;
    }
    spill(sorter);
    buffer_free(&sorter->records);
    sorter->heap = calloc(sorter->run_count, sizeof *sorter->heap);
    if (!sorter->heap) {
        sorter->error = -ENOMEM;
        return;
    }
    for (size_t index = 0; index < sorter->run_count; index++) {
        const struct import_record *record = first_of(sorter, &sorter->runs[index]);
        if (record)
            sorter->heap[sorter->heap_count++] = entry_of(record, index);
    }
    for (size_t place = sorter->heap_count / 2; place-- > 0;)
        sift_down(sorter, place);
}

static void drop_first(struct sorter *sorter)
{
    size_t index = sorter->heap[0].place;
    struct run *run = &sorter->runs[index];
    run->used += record_at(&run->bytes, run->used)->size;
    const struct import_record *next = first_of(sorter, run);
    sorter->heap[0] = next ? entry_of(next, index) : sorter->heap[--sorter->heap_count];
    if (!next)
        buffer_free(&run->bytes);
    sift_down(sorter, 0);
}

const struct import_record *sorter_next(struct sorter *sorter)
{
    if (sorter->error)
        return NULL;
    if (sorter->run_count == 0)
        return sorter->next_entry < sorter->entry_count
                   ? record_at(&sorter->records, sorter->entries[sorter->next_entry++].place)
                   : NULL;
    if (sorter->has_given && sorter->heap_count > 0)
        drop_first(sorter);
    sorter->has_given = true;
    if (sorter->heap_count == 0 || sorter->error)
        return NULL;
    const struct run *run = &sorter->runs[sorter->heap[0].place];
    return record_at(&run->bytes, run->used);
}

void sorter_free(struct sorter *sorter)
{
    if (sorter->run_count > 0)
        close(sorter->file);
    for (size_t index = 0; index < sorter->run_count; index++)
        buffer_free(&sorter->runs[index].bytes);
    free(sorter->runs);
    free(sorter->heap);
    free(sorter->entries);
    buffer_free(&sorter->records);
    *sorter = (struct sorter){.folder = sorter->folder};
}
