/* The page that fetches the trace and posts it to the Perfetto UI, which it shows in a frame.
 *
 * The UI's own `?url=` route will not do: its content security policy allows one local port only,
 * and browsers restrict what a public site may fetch from loopback. A frame, unlike a new tab,
 * needs no click to get past a pop-up blocker. */
#pragma once

#include "common/buffer.h"

/* What the page asks for, relative to its own address. */
#define PAGE_TRACE "trace.json"
#define PAGE_RECEIPT "delivered"

#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "   \
    "connect-src 'self'; frame-src http: https:; frame-ancestors 'none'"

void page_write(struct buffer *page, const char *ui, const char *title);
