/* The plain tables as users see them: with `host`, `rank` and `session`, and for a window. */
#pragma once

#include "schema/session/reader.h"

/* Creates views in the temporary schema, which hide the tables of the same name and replace those
 * of an earlier call. If they are narrowed, the reader must outlive the connection's statements. */
void plain_views_create(struct reader *reader, const struct selection *selection);
