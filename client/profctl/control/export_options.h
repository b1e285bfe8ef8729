/* What `export`, `run` and `open` share. Each int is an exit status. */
#pragma once

#include "client/formats/export/export.h"
#include "client/profctl/control/view.h"

/* From --format, or else from the name that -o gives. */
int export_choose_format(const struct arguments *arguments, const struct export_format **format);

/* The same, and opens that file, before any long work. */
int export_prepare(const struct arguments *arguments, const struct export_format **format,
                   struct output *output);

/* From --state. It refuses filters that the format would have to ignore. */
int export_choose_states(const struct arguments *arguments, const struct export_format *format,
                         unsigned *states);

/* Writes one file, and says what it holds and what it misses. */
int export_and_say(struct view *view, const struct export_format *format, struct output *output);

void say_exported(struct export_result *result);
