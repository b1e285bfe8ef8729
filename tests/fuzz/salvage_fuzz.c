/*
 * Salvage of a region that its process has scribbled over. An input is a list of patches to a
 * sound region: of its 41 MiB only a few small areas matter, which random bytes would never hit.
 */
#include "tests/fuzz/fuzz.h"

#include "proto/shm/batch_builder.h"
#include "proto/shm/salvage.h"
#include "proto/wire/batch_check.h"
#include "tests/fuzz/sample_batch.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SLOT_OFFSET(index)                                                                         \
    (REGION_QUEUE_OFFSET + REGION_MIN_QUEUE_SIZE + (index)*REGION_MIN_SLOT_SIZE)
#define RING_WORDS ((REGION_MIN_SLOT_SIZE - sizeof(struct slot)) / sizeof(uint64_t))
#define CUT_TIME (FUZZ_NOW - SECOND)

enum {
    SLOT_COUNT = 3,
    CATEGORY_HANDLE = 2,
    NAME_HANDLE = 4,
    PUBLISHED = 2,
    MAX_PATCHES = 64,
    MAX_REPEATED_WORDS = 16,
};

enum action {
    ACTION_SET_BYTE,
    ACTION_SET_HALF_WORD,
    ACTION_SET_WORD,
    ACTION_ADD,
    ACTION_REPEAT, /* appends copies of the first ring's words to any ring */
    ACTION_COUNT,
};

struct __attribute__((packed)) patch {
    uint8_t action;
    uint8_t area;
    uint16_t place;
    uint64_t value;
};

struct area {
    size_t offset;
    size_t size;
};

static int region_file;
static char *region;
static struct buffer queued_frames;

static struct slot *slot_at(size_t index)
{
    return (struct slot *)(region + SLOT_OFFSET(index));
}

/* ---- The sound region ---- */

static void put_word(struct slot *slot, uint64_t word)
{
    slot->ring[slot->writer.head++] = word;
}

static uint64_t next_stamp(const struct slot *slot, unsigned kind)
{
    return record_stamp(kind, CUT_TIME + slot->writer.head);
}

static void put_record(struct slot *slot, unsigned kind, uint64_t first, uint64_t second,
                       struct text text, size_t second_size)
{
    struct record *record = (struct record *)(slot->ring + slot->writer.head);
    *record = (struct record){next_stamp(slot, kind), first, second,
                              (uint32_t)(text.size - second_size), (uint32_t)second_size};
    memcpy(record->text, text.data, text.size);
    slot->writer.head += RECORD_WORDS + words_for(text.size);
}

static void put_begin(struct slot *slot)
{
    put_word(slot, next_stamp(slot, RECORD_BEGIN));
    put_word(slot, NAME_HANDLE);
}

static void fill_with_every_record(struct slot *slot)
{
    struct text none = text_of("");
    struct text identity = {(const char *)&slot->identity, sizeof slot->identity};
    put_record(slot, RECORD_THREAD, 1, 0, identity, 0);
    put_record(slot, RECORD_EARLY_BEGIN, NAME_HANDLE, 0, none, 0);
    put_record(slot, RECORD_LATE_BEGIN, NAME_IS_TEXT, 0, text_of("iolate"), 4);
    put_record(slot, RECORD_BEGIN_TEXT, NAME_IS_TEXT, 0, text_of("iotext"), 4);
    put_begin(slot);
    put_record(slot, RECORD_ARG, PROFD__ARG_TYPE__STRING, 0, text_of("keyvalue"), 5);
    put_word(slot, number_stamp(1, false));
    put_word(slot, 7);
    put_word(slot, 'k');
    put_word(slot, next_stamp(slot, RECORD_END));
    put_word(slot, RECORD_CANCEL_ARGS);
    put_record(slot, RECORD_NEXT_ARG, PROFD__ARG_TYPE__INT, 7, text_of("next"), 0);
    for (unsigned kind = 0; kind <= PROFD__POINT_KIND__ERROR; kind++)
        put_record(slot, RECORD_POINT + kind, NAME_HANDLE, NAME_HANDLE, text_of("pool"), 0);
    slot->writer.depth = 3;
}

/* Its thread has spans open from an earlier batch, and ends after the ring has wrapped. */
static void fill_with_wrapped_end(struct slot *slot)
{
    struct slot_cursor *cursor = &slot->cursors[0];
    cursor->tail = slot->writer.head = RING_WORDS - 4;
    cursor->epoch = 1;
    cursor->is_live = true;
    cursor->thread = slot->identity;
    cursor->last_time = CUT_TIME - 1;
    cursor->depth = 2;
    cursor->spans[0] = (struct open_span){.start = CUT_TIME - 9, .name = NAME_HANDLE};
    cursor->spans[1] = (struct open_span){.start = CUT_TIME - 5, .name = NAME_IS_TEXT};
    slot->reader_text.words[0] = 2 | (uint64_t)4 << 32;
    memcpy(&slot->reader_text.words[1], "iokept", sizeof "iokept");
    put_begin(slot);
    put_word(slot, RECORD_WRAP);
    slot->writer.head = 0;
    put_word(slot, next_stamp(slot, RECORD_END));
    put_word(slot, next_stamp(slot, RECORD_END));
    put_record(slot, RECORD_THREAD_END, 0, 0, (struct text){"sixteen letters", 16}, 0);
}

/* Its ring is empty, and only its stack knows where it is. */
static void fill_with_stuck_thread(struct slot *slot)
{
    slot->writer.depth = slot->writer.unannounced = 2;
    slot->writer.names[0] = NAME_HANDLE;
    slot->writer.names[1] = NAME_IS_TEXT;
    slot->writer_text.words[0] = 2 | (uint64_t)5 << 32;
    memcpy(&slot->writer_text.words[1], "iostuck", sizeof "iostuck");
    slot->late[1].ticks = CUT_TIME + 1;
    slot->losses[PROFD__LOSS_REASON__RING_FULL] =
        (struct loss_counter){.count = 3, .first_ticks = CUT_TIME - 1, .last_ticks = CUT_TIME + 1};
}

static void put_name(size_t handle, uint8_t category, const char text[NAME_ALIGNMENT])
{
    struct name_entry *entry = (void *)(region + REGION_NAMES_OFFSET + handle * NAME_ALIGNMENT);
    *entry = (struct name_entry){.size = NAME_ALIGNMENT, .category = category};
    memcpy(entry->text, text, NAME_ALIGNMENT);
}

static void fill_region(void)
{
    struct region_header *header = (struct region_header *)region;
    *header = (struct region_header){.magic = REGION_MAGIC,
                                     .version = REGION_VERSION,
                                     .queue_size = REGION_MIN_QUEUE_SIZE,
                                     .slot_size = REGION_MIN_SLOT_SIZE,
                                     .slot_count = SLOT_COUNT,
                                     .names_size = (NAME_HANDLE + 2) * NAME_ALIGNMENT,
                                     .epoch = 1,
                                     .published = PUBLISHED,
                                     .alive_time = CUT_TIME};
    *region_current_state(header) =
        (struct region_state){.queue_head = queued_frames.size,
                              .origin = {SAMPLE_BATCH_PERIOD, SAMPLE_BATCH_PERIOD},
                              .cut = {CUT_TIME, CUT_TIME},
                              .step = {.number = 1, .start = CUT_TIME - 1, .is_open = true}};
    put_name(CATEGORY_HANDLE, 0, "category");
    put_name(NAME_HANDLE, CATEGORY_HANDLE, "backward");
    memcpy(region + REGION_QUEUE_OFFSET, queued_frames.data, queued_frames.size);
    for (size_t index = 0; index < SLOT_COUNT; index++) {
        slot_at(index)->identity = (struct thread_identity){.serial = index + 1, .tid = index + 9};
        slot_at(index)->writer.synced_epoch = 1;
    }
    fill_with_every_record(slot_at(0));
    fill_with_wrapped_end(slot_at(1));
    fill_with_stuck_thread(slot_at(2));
}

/* ---- Patches ---- */

static struct area area_of(size_t choice)
{
    const struct area of_region[] = {
        {0, offsetof(struct region_header, states[0].losses[2])},
        {0, sizeof(struct region_header)},
        {REGION_NAMES_OFFSET, 8 * NAME_ALIGNMENT},
        {REGION_QUEUE_OFFSET, queued_frames.size},
    };
    static const struct area of_slot[] = {
        {0, offsetof(struct slot_writer, names[4])},
        {offsetof(struct slot, writer.epoch),
         offsetof(struct slot, losses[2]) - offsetof(struct slot, writer.epoch)},
        {offsetof(struct slot, late), 4 * sizeof(struct late_span)},
        {offsetof(struct slot, cursors[0]), offsetof(struct slot_cursor, spans[4])},
        {offsetof(struct slot, cursors[1]), offsetof(struct slot_cursor, losses)},
        {offsetof(struct slot, writer_text), 32},
        {offsetof(struct slot, reader_text), 32},
        {offsetof(struct slot, ring), KIB},
        {REGION_MIN_SLOT_SIZE - 64, 64},
    };
    choice %= COUNT_OF(of_region) + SLOT_COUNT * COUNT_OF(of_slot);
    if (choice < COUNT_OF(of_region))
        return of_region[choice];
    choice -= COUNT_OF(of_region);
    struct area area = of_slot[choice % COUNT_OF(of_slot)];
    return (struct area){SLOT_OFFSET(choice / COUNT_OF(of_slot)) + area.offset, area.size};
}

/* The value holds the count of words less 1, the count of copies, and what each copy adds to its
 * first stamp and to its fifth word, where a record's text starts. */
static void repeat_words(struct patch patch)
{
    struct slot *slot = slot_at(patch.area % SLOT_COUNT);
    const uint64_t *source = slot_at(0)->ring + patch.place % (KIB / sizeof(uint64_t));
    size_t words = 1 + patch.value % MAX_REPEATED_WORDS;
    size_t copies = (uint16_t)(patch.value >> 8);
    uint64_t tick_step = (uint8_t)(patch.value >> 24);
    uint64_t text_step = (uint8_t)(patch.value >> 32);
    for (size_t copy = 1; copy <= copies && slot->writer.head + words < RING_WORDS; copy++) {
        for (size_t word = 0; word < words; word++)
            put_word(slot, source[word] + (word == 0 ? record_stamp(0, copy * tick_step) : 0) +
                               (word == RECORD_WORDS ? copy * text_step : 0));
    }
}

static void apply(struct patch patch)
{
    static const size_t sizes[] = {
        [ACTION_SET_BYTE] = 1, [ACTION_SET_HALF_WORD] = 4, [ACTION_SET_WORD] = 8, [ACTION_ADD] = 8};
    enum action action = patch.action % ACTION_COUNT;
    if (action == ACTION_REPEAT) {
        repeat_words(patch);
        return;
    }
    struct area area = area_of(patch.area);
    size_t size = sizes[action];
    char *place = region + area.offset + patch.place % (area.size / size) * size;
    uint64_t value = patch.value + (action == ACTION_ADD ? *(uint64_t *)place : 0);
    memcpy(place, &value, size);
}

/* ---- Salvaging ---- */

static bool take_batch(void *context, Profd__Batch *batch)
{
    size_t *batch_count = context;
    if (batch_check(batch, FUZZ_NOW + SECOND))
        return false;
    REQUIRE(profd__batch__get_packed_size(batch) <= BATCH_MAX_PACKED_SIZE);
    ++*batch_count;
    return true;
}

static blkcnt_t allocated_blocks(void)
{
    struct stat status;
    REQUIRE(fstat(region_file, &status) == 0);
    return status.st_blocks;
}

void fuzz_one(struct text input)
{
    REQUIRE(ftruncate(region_file, 0) == 0 && ftruncate(region_file, SLOT_OFFSET(SLOT_COUNT)) == 0);
    fill_region();
    size_t patch_count = MIN(input.size / sizeof(struct patch), MAX_PATCHES);
    for (size_t index = 0; index < patch_count; index++)
        apply(((const struct patch *)input.data)[index]);
    /* The TSC cannot be made to stand still. The anchors can still give any rate. */
    ((struct region_header *)region)->use_tsc = false;

    blkcnt_t blocks = allocated_blocks();
    size_t batch_count = 0;
    struct salvage salvage = {.region = region_file,
                              .last_received = PUBLISHED - 1,
                              .noticed = FUZZ_NOW,
                              .deliver = take_batch,
                              .context = &batch_count};
    int result = salvage_run(&salvage);
    REQUIRE(salvage.end >= 0 && salvage.end <= salvage.noticed);
    REQUIRE(allocated_blocks() == blocks);
    /* One from the queue, one of the quiet slots and one of the busy ones. */
    REQUIRE(patch_count > 0 || (result == 0 && batch_count == 3));
}

static void create_region(void)
{
    region_file = memfd_create("region", MFD_CLOEXEC);
    region =
        mmap(NULL, SLOT_OFFSET(SLOT_COUNT), PROT_READ | PROT_WRITE, MAP_SHARED, region_file, 0);
    REQUIRE_OR_SAY(region != MAP_FAILED, strerror(errno));
    for (uint64_t sequence = 1; sequence <= PUBLISHED; sequence++)
        sample_batch_append(&queued_frames, sequence);
}

/* ---- Seeds ---- */

/* Where fill_with_every_record puts some of them, in words. */
static const struct area thread_record = {0, 9};
static const struct area text_begin = {18, 5};
static const struct area span_with_arg = {23, 8};
static const struct area next_arg = {32, 5};
static const struct area instant = {37, 5};

static void append_repetition(struct buffer *seed, uint8_t slot, struct area words, uint64_t copies,
                              uint64_t tick_step)
{
    const uint64_t text_step = 1;
    struct patch patch = {ACTION_REPEAT, slot, (uint16_t)words.offset,
                          (words.size - 1) | copies << 8 | tick_step << 24 | text_step << 32};
    buffer_append(seed, &patch, sizeof patch);
}

/* No cut can part records of one moment, so without a step they overflow a batch. */
static void add_backlog_seed(struct area words, uint64_t copies, uint64_t tick_step)
{
    AUTO_BUFFER seed = {0};
    for (uint8_t slot = 0; slot < (uint8_t)SLOT_COUNT; slot++) {
        append_repetition(&seed, slot, thread_record, 1, 0);
        append_repetition(&seed, slot, words, copies, tick_step);
        append_repetition(&seed, slot, instant, 1, 0);
    }
    fuzz_add_seed(buffer_text(&seed));
}

void fuzz_add_seeds(void)
{
    create_region();
    for (enum action action = 0; action < ACTION_REPEAT; action++) {
        struct patch patches[] = {{(uint8_t)action, 11, 24, 1}, {(uint8_t)action, 16, 4, 1}};
        fuzz_add_seed((struct text){(const char *)patches, sizeof patches});
    }
    add_backlog_seed(text_begin, MAX_SPAN_DEPTH + 1, 1);
    add_backlog_seed(span_with_arg, 3000, 1);
    add_backlog_seed(thread_record, 3000, 0);
    add_backlog_seed(next_arg, 9000, 0);
    add_backlog_seed(instant, 9000, 0);
}
