#include "client/collectors/torch/layout.h"

#include "client/collectors/torch/collector.h"

#include <string.h>

_Alignas(64) struct layout layout;

bool profd_torch_set_layout(const char *field, uint64_t value)
{
#define NAME_FIELD(name) {#name, &layout.name},
    static const struct {
        const char *name;
        uint64_t *place;
    } fields[] = {LAYOUT_FIELDS(NAME_FIELD)};
    for (size_t index = 0; index < COUNT_OF(fields); index++) {
        if (strcmp(fields[index].name, field) == 0) {
            *fields[index].place = value;
            return true;
        }
    }
    return false;
}
