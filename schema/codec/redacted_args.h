/* Events' arguments are the program's own data. Only messages, commands and URLs are redacted. */
#pragma once

#include "schema/codec/event.h"

/* If the list has a secret, gives the zeroed `redacted` all of its arguments and strings without
 * that, and no events. Returns 1 if it did, 0 if there is no need, or -ENOMEM. */
int event_list_redact_args(const struct event_list *list, struct event_list *redacted);

/* Arguments in which no key or value is such a string have no secret. */
bool arg_string_may_tell_secret(struct text text);
