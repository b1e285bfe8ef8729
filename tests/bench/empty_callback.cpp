/* The floor for the PyTorch collector: a RecordFunction callback that does nothing. */
#include <ATen/record_function.h>

static at::CallbackHandle add_callback(bool needs_inputs)
{
    at::RecordFunctionCallback callback(
        [](const at::RecordFunction &) { return std::unique_ptr<at::ObserverContext>(); },
        [](const at::RecordFunction &, at::ObserverContext *) {});
    return at::addGlobalCallback(callback.needsInputs(needs_inputs));
}

/* One that is merely disabled would still cost each backward node a little. */
extern "C" void switch_callback(int is_on, int needs_inputs)
{
    static at::CallbackHandle handle;
    if (is_on)
        handle = add_callback(needs_inputs != 0);
    else
        at::removeCallback(handle);
}
