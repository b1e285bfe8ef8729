#include "client/collectors/nvtx/events.h"

#include "client/collectors/nvtx/registry.h"
#include "client/collectors/nvtx/wide.h"
#include "client/include/profd_nvtx.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Counted here, so that a program gets the same answers whatever libprofd can record. */
static __thread int open_ranges[MAX_DOMAINS];

static uint32_t last_serial;

/* ---- Attributes ---- */

/* A program may have been built with a shorter struct, or have left the size out. */
static const nvtxEventAttributes_t *complete(const nvtxEventAttributes_t *given,
                                             nvtxEventAttributes_t *spare)
{
    if (LIKELY(given && (given->size >= sizeof *given || given->size == 0)))
        return given;
    *spare = (nvtxEventAttributes_t){0};
    if (given)
        memcpy(spare, given, MIN(given->size, offsetof(nvtxEventAttributes_t, messageType)));
    return spare;
}

static const char *message_of(int32_t type, nvtxMessageValue_t message, struct narrowed *room)
{
    const char *text = NULL;
    if (type == NVTX_MESSAGE_TYPE_ASCII)
        text = message.ascii;
    else if (type == NVTX_MESSAGE_TYPE_UNICODE)
        text = narrow(room, message.unicode);
    else if (type == NVTX_MESSAGE_TYPE_REGISTERED)
        text = registry_string(message.registered);
    return text && text[0] ? text : UNNAMED;
}

/* profd's integers are signed, and a double would lose digits. */
static void add_unsigned(const char *key, uint64_t value)
{
    if (value <= INT64_MAX) {
        profd_arg_int(key, (int64_t)value);
        return;
    }
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, value);
    profd_arg_string(key, digits);
}

static void add_payload(const nvtxEventAttributes_t *event)
{
    switch (event->payloadType) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
        add_unsigned("payload", event->payload.ullValue);
        break;
    case NVTX_PAYLOAD_TYPE_INT64:
        profd_arg_int("payload", event->payload.llValue);
        break;
    case NVTX_PAYLOAD_TYPE_DOUBLE:
        profd_arg_double("payload", event->payload.dValue);
        break;
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
        profd_arg_int("payload", event->payload.uiValue);
        break;
    case NVTX_PAYLOAD_TYPE_INT32:
        profd_arg_int("payload", event->payload.iValue);
        break;
    case NVTX_PAYLOAD_TYPE_FLOAT:
        profd_arg_double("payload", event->payload.fValue);
        break;
    default:
        /* An extension's payload is a pointer to data of a schema that is not known here. */
        break;
    }
}

static void add_args(struct domain domain, const nvtxEventAttributes_t *event)
{
    add_payload(event);
    if (event->category == 0)
        return;
    const char *name = registry_category(domain, event->category);
    if (name)
        profd_arg_string("category", name);
    else
        profd_arg_int("category", event->category);
}

static void add_args_to_next(struct domain domain, const nvtxEventAttributes_t *event)
{
    if (event->category == 0 && event->payloadType == NVTX_PAYLOAD_UNKNOWN)
        return;
    profd_arg_next();
    add_args(domain, event);
}

/* ---- Marks and ranges ---- */

void events_mark(nvtxDomainHandle_t handle, const nvtxEventAttributes_t *given)
{
    nvtxEventAttributes_t spare;
    const nvtxEventAttributes_t *event = complete(given, &spare);
    struct domain domain = registry_domain(handle);
    NARROWED(room);
    const char *message = message_of(event->messageType, event->message, &room);
    add_args_to_next(domain, event);
    profd_collector_mark(domain.name, message);
}

static uint64_t key_of(struct domain domain, int level)
{
    return (uint64_t)(domain.number + 1) << 32 | (uint32_t)level;
}

static bool begin_range(struct domain domain, int level, const nvtxEventAttributes_t *event)
{
    if (event->messageType == NVTX_MESSAGE_TYPE_REGISTERED)
        return profd_collector_push(key_of(domain, level),
                                    registry_name(domain, event->message.registered));
    NARROWED(room);
    return profd_collector_push_text(key_of(domain, level), domain.name,
                                     message_of(event->messageType, event->message, &room));
}

int events_push(nvtxDomainHandle_t handle, const nvtxEventAttributes_t *given)
{
    nvtxEventAttributes_t spare;
    const nvtxEventAttributes_t *event = complete(given, &spare);
    struct domain domain = registry_domain(handle);
    int *open = &open_ranges[domain.number];
    if (UNLIKELY(*open == INT_MAX))
        return -1;
    int level = (*open)++;
    if (begin_range(domain, level, event))
        add_args(domain, event);
    return level;
}

int events_pop(nvtxDomainHandle_t handle)
{
    struct domain domain = registry_domain(handle);
    int *open = &open_ranges[domain.number];
    if (UNLIKELY(*open == 0)) {
        profd_collector_stray_end();
        return -1;
    }
    int level = --*open;
    profd_collector_pop(key_of(domain, level));
    return level;
}

/* An id holds the name and a serial number, so that a range that never ends takes no memory. */
nvtxRangeId_t events_start(nvtxDomainHandle_t handle, const nvtxEventAttributes_t *given)
{
    nvtxEventAttributes_t spare;
    const nvtxEventAttributes_t *event = complete(given, &spare);
    struct domain domain = registry_domain(handle);
    NARROWED(room);
    const void *string =
        event->messageType == NVTX_MESSAGE_TYPE_REGISTERED
            ? event->message.registered
            : registry_add_string(domain, message_of(event->messageType, event->message, &room));
    profd_name_t name = registry_name(domain, string);
    uint32_t serial = __atomic_add_fetch(&last_serial, 1, __ATOMIC_RELAXED);
    add_args_to_next(domain, event);
    profd_async_begin(name, serial);
    return (uint64_t)name << 32 | serial;
}

void events_end(nvtxRangeId_t id)
{
    profd_name_t name = (profd_name_t)(id >> 32);
    if (name != 0 && name != UINT32_MAX)
        profd_async_end(name, (uint32_t)id);
    else if (id != 0)
        profd_collector_stray_end();
}

/* ---- Threads ---- */

/* NVTX asks for the kernel's id, but many programs pass what is left of pthread_self(). */
void events_name_thread(uint32_t id, const char *name)
{
    if (!name || !name[0])
        return;
    struct domain domain = registry_domain(NULL);
    profd_collector_name_thread(id == (uint32_t)pthread_self() ? (uint32_t)gettid() : id,
                                registry_name(domain, registry_add_string(domain, name)));
}

nvtxResourceHandle_t events_name_resource(nvtxDomainHandle_t handle,
                                          nvtxResourceAttributes_t *resource)
{
    (void)handle;
    if (!resource || (resource->size != 0 && resource->size < sizeof *resource))
        return NULL;
    NARROWED(room);
    if (resource->identifierType == NVTX_RESOURCE_TYPE_GENERIC_THREAD_NATIVE ||
        (resource->identifierType == NVTX_RESOURCE_TYPE_GENERIC_THREAD_POSIX &&
         resource->identifier.ullValue == (uint64_t)pthread_self()))
        events_name_thread((uint32_t)resource->identifier.ullValue,
                           message_of(resource->messageType, resource->message, &room));
    return NULL;
}
