#include "client/collectors/torch/operators.h"

#include "client/collectors/torch/call.h"
#include "client/collectors/torch/collectives.h"
#include "client/collectors/torch/names.h"
#include "client/collectors/torch/shapes.h"
#include "client/include/profd_python.h"

static bool wants_shapes;
static bool wants_collectives;

struct recent_name {
    const char *lasting;
    profd_name_t handle;
};

struct thread_state {
    size_t depth;
    uint64_t unclaimed; /* autograd nodes from this sequence number on have no arrow yet */
    bool ignores_ranges;
    const struct call *nested[256];
    /* An operator's work empties the caches, so finding its name must touch little memory. */
    struct recent_name recent[512];
};

static ALWAYS_INLINE struct thread_state *own_state(void)
{
    static _Thread_local struct thread_state state;
    struct thread_state *address = &state;
    /* Or the compiler would look the address up again at each use. */
    __asm__("" : "+r"(address));
    return address;
}

void operators_ignore_ranges(bool ignores)
{
    own_state()->ignores_ranges = ignores;
}

/* ---- Arrows from forward to backward ---- */

static uint64_t flow_id(uint64_t thread, int64_t sequence)
{
    const uint64_t sequence_mask = (UINT64_C(1) << 40) - 1;
    return UINT64_C(1) << 63 | thread << 40 | ((uint64_t)sequence & sequence_mask);
}

/* Operators show the number of the next node. The one that makes it gets the arrow, before its
 * first child where it can, as Perfetto ties an arrow to the span that began last. */
static ALWAYS_INLINE void claim_node(struct thread_state *state, const struct call *call)
{
    int64_t sequence = call_sequence(call);
    if (sequence < 0 || (uint64_t)sequence < state->unclaimed ||
        call_scope(call) != SCOPE_OPERATOR || pytorch.next_sequence() <= (uint64_t)sequence)
        return;
    state->unclaimed = (uint64_t)sequence + 1;
    profd_flow_out(flow_id(call_thread(call), sequence));
}

static void reach_node(const struct call *call)
{
    if (call_sequence(call) >= 0 && call_forward_thread(call) != 0)
        profd_flow_in(flow_id(call_forward_thread(call), call_sequence(call)));
}

/* ---- The callbacks ---- */

static uint64_t key_of(const struct call *call)
{
    return (uintptr_t)call;
}

static profd_name_t async_name(const struct call *call)
{
    return profd_name("user_annotation", pytorch.name_of(call));
}

static void begin_async(const struct call *call)
{
    profd_name_t handle = async_name(call);
    if (LOAD_ACQUIRE(wants_collectives))
        collectives_describe_work(call);
    profd_async_begin(handle, key_of(call));
}

/* Operators are the thread's own spans, so that nothing cuts them. The rest may end in any order.
 */
static ALWAYS_INLINE void begin_nested(struct thread_state *state, const struct call *call,
                                       profd_name_t handle)
{
    if (UNLIKELY(state->depth == COUNT_OF(state->nested))) {
        profd_collector_push(key_of(call), handle);
        return;
    }
    state->nested[state->depth++] = call;
    profd_begin(handle);
}

static void begin_by_text(struct thread_state *state, const struct call *call, const char *text,
                          struct recent_name *recent)
{
    bool is_backward = call_scope(call) == SCOPE_BACKWARD;
    const struct operator_name *name = names_find(text, is_backward);
    if (!name)
        profd_collector_push_text(key_of(call), "cpu_op", text);
    else if (name->is_nested)
        begin_nested(state, call, name->handle);
    else
        profd_collector_push(key_of(call), name->handle);
    if (is_backward)
        reach_node(call);
    else if (name && name->is_builtin && call_has_schema(call))
        *recent = (struct recent_name){text, name->handle};
    else if (name && name->is_collective && LOAD_ACQUIRE(wants_collectives))
        collectives_describe_operator(call);
}

static ALWAYS_INLINE void begin_span(const struct call *call)
{
    struct thread_state *state = own_state();
    if (state->depth > 0)
        claim_node(state, state->nested[state->depth - 1]);
    const char *text = pytorch.name_of(call);
    if (UNLIKELY(call_scope(call) == SCOPE_RANGE)) {
        if (!state->ignores_ranges)
            profd_collector_push_text(key_of(call), "user_annotation", text);
        return;
    }
    struct recent_name *recent = &state->recent[((uintptr_t)text * 0x9e3779b97f4a7c15U) >> 55];
    if (LIKELY(recent->lasting == text))
        begin_nested(state, call, recent->handle);
    else
        begin_by_text(state, call, text, recent);
    if (LOAD_ACQUIRE(wants_shapes))
        shapes_describe(call);
}

static void **on_begin(void **context, const struct call *call)
{
    *context = NULL;
    if (UNLIKELY(call_is_async(call)))
        begin_async(call);
    else
        begin_span(call);
    return context;
}
RETURNS_OBJECT(on_begin);

static void on_end(const struct call *call, void *context)
{
    (void)context;
    struct thread_state *state = own_state();
    if (LIKELY(state->depth > 0 && state->nested[state->depth - 1] == call)) {
        claim_node(state, call);
        state->depth--;
        profd_end();
    } else if (call_is_async(call)) {
        profd_async_end(async_name(call), key_of(call));
    } else if (!state->ignores_ranges || call_scope(call) != SCOPE_RANGE) {
        if (profd_collector_is_innermost(key_of(call)))
            claim_node(state, call);
        profd_collector_pop_anywhere(key_of(call));
    }
}

/* PyTorch goes through all callbacks for each backward node, so one is added only when needed. */
static void switch_callback(bool needs_inputs, bool is_on)
{
    static uint64_t handles[2];
    uint64_t *handle = &handles[needs_inputs];
    struct callback callback = library_callback(ENTRY_OF(on_begin), on_end, needs_inputs);
    if (*handle != 0 && is_on)
        pytorch.enable_callback(*handle);
    else if (*handle != 0)
        pytorch.disable_callback(*handle);
    else if (is_on)
        *handle = pytorch.add_callback(&callback, callback);
}

/* Inputs cost every operator time, so there is a callback with them and one without. Neither is
 * ever removed, and an operator ends through the callback that it began with. */
void profd_torch_configure(bool is_on, bool shapes, bool collectives)
{
    bool needs_inputs = shapes || collectives;
    STORE_RELEASE(wants_shapes, shapes);
    STORE_RELEASE(wants_collectives, collectives);
    switch_callback(!needs_inputs, false);
    switch_callback(needs_inputs, is_on);
}
