#include "client/collectors/torch/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

struct pytorch pytorch;

void *library_symbol_in(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *symbol = handle ? dlsym(handle, name) : NULL;
    if (handle)
        dlclose(handle);
    /* The job's next dlerror must not get this one. */
    dlerror();
    return symbol;
}

const char *library_open(void)
{
    static const struct {
        void *place;
        const char *name;
    } functions[] = {
        {&pytorch.name_of, "_ZNK2at14RecordFunction4nameEv"},
        {&pytorch.next_sequence, "_ZN2at15sequence_number4peekEv"},
        {&pytorch.thread, "_ZN2at14RecordFunction15currentThreadIdEv"},
        {&pytorch.add_callback, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"},
        {&pytorch.add_thread_callback,
         "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE"},
        {&pytorch.thread_callbacks, "_ZN2at24get_record_function_tls_Ev"},
        {&pytorch.remove_callback, "_ZN2at14removeCallbackEm"},
        {&pytorch.disable_callback, "_ZN2at15disableCallbackEm"},
        {&pytorch.enable_callback, "_ZN2at16reenableCallbackEm"},
        {&pytorch.shows_calls, "_ZN2at23isRecordFunctionEnabledEv"},
        {&pytorch.show_calls, "_ZN2at20enableRecordFunctionEb"},
        {&pytorch.make_call, "_ZN2at14RecordFunctionC1ENS_11RecordScopeE"},
        {&pytorch.make_async, "_ZN2at14RecordFunction9_setAsyncEv"},
        {&pytorch.begin_call, "_ZN2at14RecordFunction17runStartCallbacksEv"},
        {&pytorch.destroy_call, "_ZN2at14RecordFunctionD1Ev"},
    };
    static char reason[128];
    if (!CAN_RETURN_OBJECTS)
        return "the processor is neither x86-64 nor 64-bit Arm";
    for (size_t index = 0; index < COUNT_OF(functions); index++) {
        void *function = library_symbol(functions[index].name);
        if (!function) {
            snprintf(reason, sizeof reason, "libtorch_cpu.so lacks %s", functions[index].name);
            return reason;
        }
        memcpy(functions[index].place, &function, sizeof function);
    }
    return NULL;
}

struct callback library_callback(any_function *begin, void (*end)(const struct call *, void *),
                                 enum needs needs)
{
    return (struct callback){
        .begin = begin,
        .end = end,
        .probability = 1,
        .scopes = {[SCOPE_OPERATOR] = true,
                   [SCOPE_BACKWARD] = true,
                   [SCOPE_SCRIPT] = true,
                   [SCOPE_RANGE] = true},
        .needs_inputs = needs != NEEDS_NOTHING,
        .needs_ids = needs == NEEDS_INPUTS_AND_IDS,
    };
}
