/* Whether the name of an option, a variable or a field says that its value is a secret. */
#pragma once

#include "common/text.h"

enum secrecy {
    NAME_IS_INNOCENT,
    NAME_MAY_BE_SECRET, /* such as `token`, which in a sentence is only a word */
    NAME_IS_SECRET,
};

enum secrecy secrecy_of_name(struct text name);

/* In the list, a space follows every word. Letter case does not count. */
bool is_one_of(struct text word, const char *list);
