#include "schema/sqlite/page_seal.h"

#include "schema/sqlite/checksum.h"

#include <endian.h>
#include <string.h>

/* Offsets in SQLite's file header. */
enum {
    HEADER_PAGE_SIZE = 16,
    HEADER_READ_VERSION = 19,
    HEADER_RESERVED_BYTES = 20,
    HEADER_CHANGE_COUNTER = 24,
    HEADER_CHANGE_COUNTER_AGAIN = 92,
};

enum {
    WAL_VERSION = 2,
    SMALLEST_PAGE = 512,
};

/* Both are big-endian, like SQLite's own numbers. */
struct seal {
    uint32_t checksum;
    uint32_t mark;
};

_Static_assert(sizeof(struct seal) == PAGE_SEAL_SIZE, "it is copied as it is");

size_t header_page_size(const uint8_t *header)
{
    /* 65,536 is stored as 1. */
    size_t size = (size_t)header[HEADER_PAGE_SIZE] << 8 | (size_t)header[HEADER_PAGE_SIZE + 1]
                                                              << 16;
    return size >= SMALLEST_PAGE && (size & (size - 1)) == 0 && size <= 64 * KIB ? size : 0;
}

bool header_has_room_for_seals(const uint8_t *header)
{
    return header[HEADER_RESERVED_BYTES] == PAGE_SEAL_SIZE;
}

bool header_is_in_wal_mode(const uint8_t *header)
{
    return header[HEADER_READ_VERSION] == WAL_VERSION;
}

static uint32_t word_at(struct page page, size_t offset)
{
    uint32_t word = 0;
    memcpy(&word, page.bytes + offset, sizeof word);
    return word;
}

static struct seal stored_seal(struct page page)
{
    struct seal seal;
    memcpy(&seal, page.bytes + page.size - sizeof seal, sizeof seal);
    return seal;
}

static struct seal right_seal(struct page page)
{
    return (struct seal){htobe32(checksum_of(page.bytes, page.size - PAGE_SEAL_SIZE)),
                         page.number == 1 ? word_at(page, HEADER_CHANGE_COUNTER)
                                          : htobe32(page.number)};
}

bool page_has_seal(struct page page)
{
    struct seal seal = stored_seal(page);
    return seal.checksum != 0 || seal.mark != 0;
}

bool page_is_intact(struct page page)
{
    struct seal stored = stored_seal(page);
    struct seal right = right_seal(page);
    return stored.checksum == right.checksum && stored.mark == right.mark;
}

enum sealing page_read_sealing(struct page first)
{
    if (!page_has_seal(first))
        return SEALING_UNKNOWN;
    struct seal stored = stored_seal(first);
    struct seal right = right_seal(first);
    if (stored.checksum == right.checksum)
        return SEALING_PARTIAL;
    if (stored.checksum == ~right.checksum)
        return SEALING_COMPLETE;
    bool is_edited =
        stored.mark != right.mark && right.mark == word_at(first, HEADER_CHANGE_COUNTER_AGAIN);
    return is_edited ? SEALING_EDITED : SEALING_DAMAGED;
}

bool page_has_lost_its_room(struct page first)
{
    uint8_t reserved = first.bytes[HEADER_RESERVED_BYTES];
    first.bytes[HEADER_RESERVED_BYTES] = PAGE_SEAL_SIZE;
    enum sealing sealing = page_read_sealing(first);
    first.bytes[HEADER_RESERVED_BYTES] = reserved;
    return sealing >= SEALING_PARTIAL;
}

void page_seal(struct page page, enum sealing sealing)
{
    struct seal seal = right_seal(page);
    if (page.number == 1 && sealing == SEALING_COMPLETE)
        seal.checksum = ~seal.checksum;
    /* The pages that were edited keep their old seals, so the file must go on looking edited. */
    if (page.number == 1 && sealing == SEALING_EDITED)
        seal = (struct seal){seal.checksum + 1, ~seal.mark};
    memcpy(page.bytes + page.size - sizeof seal, &seal, sizeof seal);
}

void page_unseal(struct page page)
{
    memset(page.bytes + page.size - PAGE_SEAL_SIZE, 0, PAGE_SEAL_SIZE);
}
