#include "client/formats/export/chrome_text.h"

#include <stdio.h>

char digit_triples[1001][4];

__attribute__((constructor)) static void fill_triples(void)
{
    for (size_t number = 0; number < 1000; number++)
        snprintf(digit_triples[number], sizeof digit_triples[number], "%03zu", number);
}

void last_start_move(struct last_start *last, int64_t millisecond)
{
    char *end = decimal_write(PUT_LITERAL(last->text, ",\"ts\":"), (uint64_t)millisecond);
    last->millisecond = millisecond;
    last->size = (size_t)(end - last->text);
}
