/* Finding the secrets in a text, by the name before them, their place in a URL or their shape. */
#pragma once

#include "common/text.h"

struct secret_search {
    struct text text;
    bool is_of_arguments; /* NULs separate them, and a value may then hold spaces */
    size_t position;
    bool is_in_list;
};

/* Gives the next one as a part of the text, or an empty text after the last. */
struct text secrets_next(struct secret_search *search);
