/* Looking at a backward pass as it begins. Asking PyTorch through Python would cost a small model
 * several percent. */
#include "client/collectors/torch/values.h"

#include <string.h>

static int (*running_pass)(void);
static bool (*has_dispatch_mode)(bool skips_own_modes);

const char *profd_torch_open_passes(void)
{
    void *pass = library_symbol("_ZN5torch8autograd25get_current_graph_task_idEv");
    void *mode = library_symbol("_ZN3c104impl20TorchDispatchModeTLS13any_modes_setEb");
    memcpy(&running_pass, &pass, sizeof pass);
    memcpy(&has_dispatch_mode, &mode, sizeof mode);
    return pass && mode ? NULL : "libtorch_cpu.so lacks the running pass or the dispatch modes";
}

/* Any tensor that is more than its memory, such as a negated view, has keys that say so. */
static bool is_one_plain_float(const struct tensor *tensor)
{
    return tensor_keys(tensor) == layout.keys_plain &&
           FIELD_AT(uint16_t, tensor, layout.tensor_type) == TYPE_FLOAT &&
           FIELD_AT(int64_t, tensor, layout.tensor_count) == 1;
}

/* NULL if its storage has been taken away or shrunk. */
static const float *first_float(const struct tensor *tensor)
{
    const void *storage = FIELD_AT(const void *, tensor, layout.tensor_storage);
    int64_t start = FIELD_AT(int64_t, tensor, layout.tensor_start);
    if (!storage || start < 0 ||
        start >= FIELD_AT(int64_t, storage, layout.storage_size) / (int64_t)sizeof(float))
        return NULL;
    const float *items = FIELD_AT(const float *, storage, layout.storage_items);
    return items ? items + start : NULL;
}

enum backward_pass profd_torch_inspect_pass(const void *root, double *loss)
{
    if (running_pass() != -1 || has_dispatch_mode(false))
        return PASS_IS_UNUSUAL;
    const struct tensor *tensor =
        root ? FIELD_AT(const struct tensor *, root, layout.python_tensor) : NULL;
    if (!tensor || !(tensor_keys(tensor) & layout.key_cpu))
        return PASS_HAS_NO_LOSS;
    const float *place = is_one_plain_float(tensor) ? first_float(tensor) : NULL;
    if (!place)
        return PASS_IS_UNUSUAL;
    float value = 0;
    memcpy(&value, place, sizeof value);
    *loss = value;
    return PASS_HAS_LOSS;
}
