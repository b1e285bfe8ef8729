/* Every operator, backward node and record_function range, through a RecordFunction callback. */
#include "client/collectors/torch/collector.h"

#include <ATen/SequenceNumber.h>
#include <ATen/core/TensorBody.h>
#include <ATen/record_function.h>

#include <array>
#include <atomic>
#include <charconv>
#include <cstring>
#include <new>

namespace
{

std::atomic<bool> wants_shapes;
std::atomic<describer> describe_collective;

/* ---- Names ---- */

struct name {
    std::string text;
    profd_name_t handle;
    bool is_nested; /* it ends where it began, inside whatever was open then */
    bool is_collective;
    bool is_builtin; /* so that its schema, and the name in that, are never freed */
};

/* Entries are never changed or freed, so that threads share them without a lock. */
std::array<std::atomic<const name *>, 8192> names;

size_t hash_of(std::string_view text)
{
    uint64_t head = 0;
    uint64_t tail = 0;
    uint64_t middle = 0;
    if (text.size() >= sizeof head) {
        memcpy(&head, text.data(), sizeof head);
        memcpy(&middle, text.data() + (text.size() - sizeof head) * 3 / 4, sizeof middle);
        memcpy(&tail, text.data() + text.size() - sizeof tail, sizeof tail);
    } else {
        memcpy(&head, text.data(), text.size());
    }
    const uint64_t odd = 0x9e3779b97f4a7c15U;
    return (((head * odd + middle) * odd + tail + text.size()) * odd) >> 40;
}

/* NULL if the table has no room for it. */
const name *find_name(const at::RecordFunction &call)
{
    const char *string = call.name();
    std::string_view text = string;
    size_t start = hash_of(text);
    for (size_t probe = 0; probe < 8; probe++) {
        auto &place = names[(start + probe) % names.size()];
        const name *known = place.load(std::memory_order_acquire);
        if (!known) {
            bool is_backward = call.scope() == at::RecordScope::BACKWARD_FUNCTION;
            auto made = std::make_unique<name>(name{
                string, profd_name("cpu_op", string), is_backward || text.find("::") != text.npos,
                text.substr(0, 6) == "c10d::", text.substr(0, 6) == "aten::"});
            if (place.compare_exchange_strong(known, made.get()))
                return made.release();
        }
        if (known->text == text)
            return known;
    }
    return nullptr;
}

/* ---- Shapes ---- */

class short_text
{
  public:
    void add(std::string_view part)
    {
        size_t size = std::min(part.size(), bytes.size() - 1 - used);
        memcpy(bytes.data() + used, part.data(), size);
        used += size;
    }

    void add(int64_t number)
    {
        std::array<char, 24> digits;
        char *end = std::to_chars(digits.begin(), digits.end(), number).ptr;
        add({digits.data(), static_cast<size_t>(end - digits.data())});
    }

    /* Takes the place of the last comma, if there is one. */
    void close_list()
    {
        used -= used > 0 && bytes[used - 1] == ',';
        add("]");
    }

    bool is_nearly_full() const
    {
        return used > bytes.size() / 2;
    }

    const char *string()
    {
        bytes[used] = '\0';
        return bytes.data();
    }

  private:
    std::array<char, 4096> bytes;
    size_t used = 0;
};

/* Asking a nested, symbolic or Python tensor for its sizes could fail, or run the job's code. */
void add_tensor(short_text &shapes, const at::Tensor &tensor)
{
    const c10::TensorImpl *inner = tensor.unsafeGetTensorImpl();
    if (tensor.defined() && (tensor.is_nested() || inner->has_symbolic_sizes_strides())) {
        shapes.add("null,");
        return;
    }
    shapes.add("[");
    for (int64_t size : tensor.defined() ? inner->sizes_default() : c10::IntArrayRef()) {
        if (shapes.is_nearly_full())
            break;
        shapes.add(size);
        shapes.add(",");
    }
    shapes.close_list();
    shapes.add(",");
}

void add_shapes(const at::RecordFunction &call)
{
    enum {
        LONGEST_LIST = 16
    };
    short_text shapes;
    const char *type = nullptr;
    shapes.add("[");
    for (const c10::IValue &input : call.inputs()) {
        if (shapes.is_nearly_full())
            break;
        if (input.isTensor()) {
            add_tensor(shapes, input.toTensor());
            if (!type && input.toTensor().defined())
                type = c10::toString(input.toTensor().scalar_type());
            continue;
        }
        shapes.add("[");
        auto list = input.isTensorList() ? input.toListRef() : c10::ArrayRef<c10::IValue>();
        for (const c10::IValue &item : list.slice(0, std::min<size_t>(list.size(), LONGEST_LIST)))
            add_tensor(shapes, item.toTensor());
        shapes.close_list();
        shapes.add(",");
    }
    shapes.close_list();
    profd_arg_string("shapes", shapes.string());
    if (type)
        profd_arg_string("dtype", type);
}

/* ---- Arrows from forward to backward ---- */

struct recent_name {
    const char *lasting;
    profd_name_t handle;
};

struct thread_state {
    size_t depth;
    uint64_t unclaimed; /* autograd nodes from this sequence number on have no arrow yet */
    std::array<const at::RecordFunction *, 256> nested;
    /* An operator's work empties the caches, so finding its name must touch little memory. */
    std::array<recent_name, 512> recent;
};

/* Apart, or the compiler would look the address up again at each use. */
__attribute__((noinline, returns_nonnull)) thread_state *own_state()
{
    static thread_local thread_state state;
    return &state;
}

uint64_t flow_id(uint64_t thread, int64_t sequence)
{
    const uint64_t sequence_mask = (uint64_t{1} << 40) - 1;
    return uint64_t{1} << 63 | thread << 40 | (static_cast<uint64_t>(sequence) & sequence_mask);
}

/* Operators show the number of the next node. The one that makes it gets the arrow, before its
 * first child where it can, as Perfetto ties an arrow to the span that began last. */
void claim_node(thread_state &state, const at::RecordFunction &call)
{
    if (call.seqNr() < 0 || static_cast<uint64_t>(call.seqNr()) < state.unclaimed ||
        call.scope() != at::RecordScope::FUNCTION ||
        at::sequence_number::peek() <= static_cast<uint64_t>(call.seqNr()))
        return;
    state.unclaimed = static_cast<uint64_t>(call.seqNr()) + 1;
    profd_flow_out(flow_id(call.threadId(), call.seqNr()));
}

/* ---- The callbacks ---- */

uint64_t key_of(const at::RecordFunction &call)
{
    return reinterpret_cast<uintptr_t>(&call);
}

profd_name_t async_name(const at::RecordFunction &call)
{
    return profd_name("user_annotation", call.name());
}

void begin_async(const at::RecordFunction &call)
{
    profd_name_t handle = async_name(call);
    if (describer describe = describe_collective.load(std::memory_order_relaxed))
        describe(call);
    profd_async_begin(handle, key_of(call));
}

/* Operators are the thread's own spans, so that nothing cuts them. The rest may end in any order.
 */
void begin_nested(thread_state &state, const at::RecordFunction &call, profd_name_t handle)
{
    if (state.depth == state.nested.size()) {
        profd_collector_push(key_of(call), handle);
        return;
    }
    state.nested[state.depth++] = &call;
    profd_begin(handle);
}

/* True for a collective. */
bool begin_operator(thread_state &state, const at::RecordFunction &call)
{
    const char *string = call.name();
    recent_name &recent =
        state.recent[(reinterpret_cast<uintptr_t>(string) * 0x9e3779b97f4a7c15U) >> 55];
    if (recent.lasting == string) {
        begin_nested(state, call, recent.handle);
        return false;
    }
    const name *known = find_name(call);
    if (!known)
        profd_collector_push_text(key_of(call), "cpu_op", string);
    else if (known->is_nested)
        begin_nested(state, call, known->handle);
    else
        profd_collector_push(key_of(call), known->handle);
    if (known && known->is_builtin && call.operator_name())
        recent = {string, known->handle};
    return known && known->is_collective;
}

void begin_span(const at::RecordFunction &call)
{
    thread_state &state = *own_state();
    if (state.depth > 0)
        claim_node(state, *state.nested[state.depth - 1]);
    if (call.scope() == at::RecordScope::USER_SCOPE) {
        profd_collector_push_text(key_of(call), "user_annotation", call.name());
        return;
    }
    bool is_collective = begin_operator(state, call);
    if (call.scope() == at::RecordScope::BACKWARD_FUNCTION && call.seqNr() >= 0 &&
        call.forwardThreadId() != 0)
        profd_flow_in(flow_id(call.forwardThreadId(), call.seqNr()));
    if (!call.needsInputs())
        return;
    describer describe = describe_collective.load(std::memory_order_relaxed);
    if (is_collective && describe)
        describe(call);
    if (wants_shapes.load(std::memory_order_relaxed) && !call.inputs().empty() &&
        profd_collector_is_recording())
        add_shapes(call);
}

/* PyTorch would print whatever a callback throws. */
std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction &call)
{
    try {
        if (call.isAsync())
            begin_async(call);
        else
            begin_span(call);
    } catch (...) {
        profd_collector_lose_args(1);
    }
    return nullptr;
}

void on_end(const at::RecordFunction &call, at::ObserverContext * /*unused*/)
{
    thread_state &state = *own_state();
    if (state.depth > 0 && state.nested[state.depth - 1] == &call) {
        claim_node(state, call);
        state.depth--;
        profd_end();
    } else if (call.isAsync()) {
        profd_async_end(async_name(call), key_of(call));
    } else {
        if (profd_collector_is_innermost(key_of(call)))
            claim_node(state, call);
        profd_collector_pop_anywhere(key_of(call));
    }
}

/* PyTorch goes through all callbacks for each backward node, so one is added only when needed. */
void switch_callback(at::CallbackHandle &handle, bool needs_inputs, bool is_on)
{
    if (handle != 0 && is_on)
        at::reenableCallback(handle);
    else if (handle != 0)
        at::disableCallback(handle);
    else if (is_on)
        handle = at::addGlobalCallback(
            at::RecordFunctionCallback(on_begin, on_end)
                .needsInputs(needs_inputs)
                .needsIds(needs_inputs)
                .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION,
                         at::RecordScope::TORCHSCRIPT_FUNCTION, at::RecordScope::USER_SCOPE}));
}

} // namespace

/* Inputs cost every operator time, so there is a callback with them and one without. Neither is
 * ever removed, and an operator ends through the callback that it began with. */
EXPORTED void profd_torch_configure(bool is_on, bool shapes, describer collectives)
{
    static std::array<at::CallbackHandle, 2> handles;
    bool needs_inputs = shapes || collectives;
    wants_shapes = shapes;
    describe_collective = collectives;
    switch_callback(handles[!needs_inputs], !needs_inputs, false);
    switch_callback(handles[needs_inputs], needs_inputs, is_on);
}
