/* Where the Perfetto UI is. */
#pragma once

#include "common/notices.h"

/* The one typed, which may be NULL, else PROFD_UI, else the public one. */
int ui_address_choose(const char *typed, const char **address, struct notices *notices);
