#include "schema/rows/loss_reasons.h"

#include <string.h>

const struct loss_reason loss_reasons[] = {
#define LOSS(id, ...) {__VA_ARGS__},
#include "schema/rows/loss_reasons_table.h"
};

const struct loss_reason *loss_reason_named(const char *name)
{
    for (size_t index = 0; index < LOSS_REASON_COUNT; index++) {
        if (strcmp(loss_reasons[index].name, name) == 0)
            return &loss_reasons[index];
    }
    return &loss_reasons[LOSS_OTHER];
}
