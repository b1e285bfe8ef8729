/*
 * The collector's entry point. Each shared object that uses NVTX calls it once, with a table of its
 * own to fill. Nothing of the caller's is kept, so that object may be unloaded at any time.
 */
#include "client/collectors/nvtx/events.h"
#include "client/collectors/nvtx/registry.h"
#include "client/collectors/nvtx/wide.h"

#define NARROW_EVENT(text)                                                                         \
    (&(nvtxEventAttributes_t){.messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = (text)})
#define WIDE_EVENT(text)                                                                           \
    (&(nvtxEventAttributes_t){.messageType = NVTX_MESSAGE_TYPE_UNICODE, .message.unicode = (text)})

/* ---- Calls with a domain ---- */

static void end_in(nvtxDomainHandle_t domain, nvtxRangeId_t id)
{
    (void)domain;
    events_end(id);
}

static void name_category_in(nvtxDomainHandle_t domain, uint32_t category, const char *name)
{
    registry_name_category(registry_domain(domain), category, name);
}

static void name_category_wide_in(nvtxDomainHandle_t domain, uint32_t category, const wchar_t *name)
{
    NARROWED(room);
    name_category_in(domain, category, narrow(&room, name));
}

static nvtxStringHandle_t register_string(nvtxDomainHandle_t domain, const char *string)
{
    return registry_add_string(registry_domain(domain), string);
}

static nvtxStringHandle_t register_wide_string(nvtxDomainHandle_t domain, const wchar_t *string)
{
    NARROWED(room);
    return register_string(domain, narrow(&room, string));
}

static nvtxDomainHandle_t create_domain(const char *name)
{
    return registry_add_domain(name);
}

static nvtxDomainHandle_t create_wide_domain(const wchar_t *name)
{
    NARROWED(room);
    return create_domain(narrow(&room, name));
}

/* ---- Calls without one ---- */

static void mark(const nvtxEventAttributes_t *event)
{
    events_mark(NULL, event);
}

static void mark_narrow(const char *message)
{
    events_mark(NULL, NARROW_EVENT(message));
}

static void mark_wide(const wchar_t *message)
{
    events_mark(NULL, WIDE_EVENT(message));
}

static nvtxRangeId_t start(const nvtxEventAttributes_t *event)
{
    return events_start(NULL, event);
}

static nvtxRangeId_t start_narrow(const char *message)
{
    return events_start(NULL, NARROW_EVENT(message));
}

static nvtxRangeId_t start_wide(const wchar_t *message)
{
    return events_start(NULL, WIDE_EVENT(message));
}

static int push(const nvtxEventAttributes_t *event)
{
    return events_push(NULL, event);
}

static int push_narrow(const char *message)
{
    return events_push(NULL, NARROW_EVENT(message));
}

static int push_wide(const wchar_t *message)
{
    return events_push(NULL, WIDE_EVENT(message));
}

static int pop(void)
{
    return events_pop(NULL);
}

static void name_category(uint32_t category, const char *name)
{
    name_category_in(NULL, category, name);
}

static void name_category_wide(uint32_t category, const wchar_t *name)
{
    name_category_wide_in(NULL, category, name);
}

static void name_thread_wide(uint32_t id, const wchar_t *name)
{
    NARROWED(room);
    events_name_thread(id, narrow(&room, name));
}

/* ---- Tables ---- */

/* It does not compile unless the handler has the type that NVTX will call it by. */
#define HANDLER(module, call, handler)                                                             \
    [NVTX_CBID_##module##_##call] =                                                                \
        (NvtxFunctionPointer) _Generic(&(handler), nvtx##call##_impl_fntype                        \
                                       : (handler))

static const NvtxFunctionPointer core[] = {
    HANDLER(CORE, MarkEx, mark),
    HANDLER(CORE, MarkA, mark_narrow),
    HANDLER(CORE, MarkW, mark_wide),
    HANDLER(CORE, RangeStartEx, start),
    HANDLER(CORE, RangeStartA, start_narrow),
    HANDLER(CORE, RangeStartW, start_wide),
    HANDLER(CORE, RangeEnd, events_end),
    HANDLER(CORE, RangePushEx, push),
    HANDLER(CORE, RangePushA, push_narrow),
    HANDLER(CORE, RangePushW, push_wide),
    HANDLER(CORE, RangePop, pop),
    HANDLER(CORE, NameCategoryA, name_category),
    HANDLER(CORE, NameCategoryW, name_category_wide),
    HANDLER(CORE, NameOsThreadA, events_name_thread),
    HANDLER(CORE, NameOsThreadW, name_thread_wide),
};

/* Destroying a domain does nothing, as other shared objects may hold the same one. */
static const NvtxFunctionPointer core2[] = {
    HANDLER(CORE2, DomainMarkEx, events_mark),
    HANDLER(CORE2, DomainRangeStartEx, events_start),
    HANDLER(CORE2, DomainRangeEnd, end_in),
    HANDLER(CORE2, DomainRangePushEx, events_push),
    HANDLER(CORE2, DomainRangePop, events_pop),
    HANDLER(CORE2, DomainResourceCreate, events_name_resource),
    HANDLER(CORE2, DomainNameCategoryA, name_category_in),
    HANDLER(CORE2, DomainNameCategoryW, name_category_wide_in),
    HANDLER(CORE2, DomainRegisterStringA, register_string),
    HANDLER(CORE2, DomainRegisterStringW, register_wide_string),
    HANDLER(CORE2, DomainCreateA, create_domain),
    HANDLER(CORE2, DomainCreateW, create_wide_domain),
};

static bool fill(const NvtxExportTableCallbacks *callbacks, NvtxCallbackModule module,
                 const NvtxFunctionPointer *handlers, size_t count)
{
    NvtxFunctionTable table = NULL;
    unsigned size = 0;
    if (!callbacks->GetModuleFunctionTable(module, &table, &size) || !table)
        return false;
    for (size_t index = 0; index < MIN(count, size); index++) {
        if (handlers[index] && table[index])
            *table[index] = handlers[index];
    }
    return true;
}

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get)
{
    const NvtxExportTableCallbacks *callbacks = get ? get(NVTX_ETID_CALLBACKS) : NULL;
    if (!callbacks || callbacks->struct_size < sizeof *callbacks ||
        !fill(callbacks, NVTX_CB_MODULE_CORE, core, COUNT_OF(core)))
        return 0;
    fill(callbacks, NVTX_CB_MODULE_CORE2, core2, COUNT_OF(core2));
    return 1;
}
