/*
 * The checksum in the bytes that SQLite leaves unused at the end of each page of a session file.
 *
 * A seal is a CRC-32 of the rest of the page, and the page's number. It is zero where another
 * program's SQLite wrote a page that it had never read sealed, as when it checkpoints our log.
 *
 * One that edits a page leaves the old seal on it, but also raises the header's change counter. So
 * the first page's seal has a copy of that in place of its number, which tells an edit from damage.
 * Its CRC is inverted if no page is without a seal, so that zeros are damage too.
 * In WAL mode an edit need not raise the counter, and then cannot be told from damage.
 */
#pragma once

#include "common/base.h"

enum {
    PAGE_SEAL_SIZE = 8,
    FILE_HEADER_SIZE = 100,
};

/* What the first page says of the file. */
enum sealing {
    SEALING_DAMAGED,
    SEALING_UNKNOWN, /* that page has no seal */
    SEALING_EDITED,
    SEALING_PARTIAL,
    SEALING_COMPLETE,
};

struct page {
    uint8_t *bytes;
    size_t size;
    uint32_t number; /* from 1 */
};

/* 0 if it is not a header. */
size_t header_page_size(const uint8_t *header);

/* Files of format 1 have none, even once they are brought up to a later format. */
bool header_has_room_for_seals(const uint8_t *header);

bool header_is_in_wal_mode(const uint8_t *header);

enum sealing page_read_sealing(struct page first);

/* Whether the first page was sealed before its header lost the room for that. */
bool page_has_lost_its_room(struct page first);

bool page_has_seal(struct page page);
bool page_is_intact(struct page page);

/* `sealing` is for the first page. */
void page_seal(struct page page, enum sealing sealing);
void page_unseal(struct page page);
