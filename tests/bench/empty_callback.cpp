/* The floor for the PyTorch collector: a RecordFunction callback that does nothing. */
#include <ATen/record_function.h>

extern "C" void switch_callback(int is_on)
{
    static const at::CallbackHandle handle = at::addGlobalCallback(at::RecordFunctionCallback(
        [](const at::RecordFunction &) { return std::unique_ptr<at::ObserverContext>(); },
        [](const at::RecordFunction &, at::ObserverContext *) {}));
    if (is_on)
        at::reenableCallback(handle);
    else
        at::disableCallback(handle);
}
