#include "client/collectors/torch/returned_objects.h"

#ifdef __aarch64__

DEFINE_ENTRY_(call_returning_object, "mov x8, x0\nmov x0, x1\nmov x1, x2\nmov x16, x3\nbr x16");

#else

void call_returning_object(void *result, void *self, size_t argument, any_function *method)
{
    ((void *(*)(void *, void *, size_t))method)(result, self, argument);
}

#endif
