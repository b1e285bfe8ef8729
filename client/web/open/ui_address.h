/* Where the Perfetto UI is. */
#pragma once

#include "client/profctl/cli/options.h"

/* --ui, else PROFD_UI, else the public one. Returns an exit status. */
int ui_address_choose(const struct arguments *arguments, const char **address);
