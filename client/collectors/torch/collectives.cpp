/* The group, sequence number and size of each collective, whatever its backend. */
#include "client/collectors/torch/collector.h"

#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <algorithm>
#include <array>
#include <pthread.h>

namespace
{

struct collective {
    uint64_t thread = 0;
    at::RecordFunctionHandle handle = 0;
    std::string group;
    int64_t group_size = 0;
    int64_t sequence = 0; /* 0 for a send or a receive, which not all ranks take part in */
    int64_t peer = -1;
    int64_t bytes = 0;
};

struct books {
    std::mutex lock;
    std::unordered_map<std::string, int64_t> counts;
    std::array<collective, 1024> latest;
    size_t total = 0;
};

/* Never destroyed: a backend's threads may outlive the process's destructors. */
books &the_books()
{
    static books *const only = [] {
        pthread_atfork([] { the_books().lock.lock(); }, [] { the_books().lock.unlock(); },
                       [] { the_books().lock.unlock(); });
        return new books;
    }();
    return *only;
}

int64_t bytes_in(const c10::IValue &value)
{
    int64_t bytes = 0;
    for (const c10::IValue &item :
         value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>())
        bytes += bytes_in(item);
    if (!value.isTensor() || !value.toTensor().defined())
        return bytes;
    const at::Tensor &tensor = value.toTensor();
    bool is_symbolic = tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
    return is_symbolic ? 0 : tensor.numel() * tensor.element_size();
}

bool has_subclass(const c10::IValue &value)
{
    auto items = value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>();
    return std::any_of(items.begin(), items.end(), has_subclass) ||
           (value.isTensor() && value.toTensor().key_set().has(c10::DispatchKey::Python));
}

/* A dispatch mode or a tensor subclass takes the call in Python, and makes it again if anything is
 * to be sent. Fake tensors, as while torch.compile traces, send nothing even then. */
bool reaches_backend(c10::ArrayRef<const c10::IValue> inputs)
{
    c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    if (keys.included_.has_backend(c10::BackendComponent::MetaBit))
        return false;
    return keys.excluded_.has(c10::DispatchKey::Python) ||
           (!c10::impl::dispatch_mode_enabled() &&
            std::none_of(inputs.begin(), inputs.end(), has_subclass));
}

void add_args(const collective &facts)
{
    profd_arg_string("group", facts.group.c_str());
    profd_arg_int("group_size", facts.group_size);
    profd_arg_int("bytes", facts.bytes);
    if (facts.sequence > 0)
        profd_arg_int("seq", facts.sequence);
    if (facts.peer >= 0)
        profd_arg_int("peer", facts.peer);
}

/* Each operator takes its outputs, if they are apart, then its inputs, and then the group. */
void describe_operator(const at::RecordFunction &call)
{
    auto inputs = call.inputs();
    size_t place = 1;
    while (place < inputs.size() && !inputs[place].isCustomClass())
        place++;
    if (place >= inputs.size() || !reaches_backend(inputs))
        return;
    auto group = inputs[place].toCustomClass<c10d::ProcessGroup>();
    std::string_view name = call.name();
    bool is_between_two = name == "c10d::send" || name.substr(0, 10) == "c10d::recv";
    collective facts{call.threadId(), call.handle(), group->getGroupName(), group->getSize()};
    if (name.find("barrier") == name.npos)
        facts.bytes = bytes_in(inputs[name == "c10d::scatter_" ? 0 : place - 1]);
    if (name == "c10d::send" || name == "c10d::recv_")
        facts.peer = inputs.at(place + 1).toInt();
    books &kept = the_books();
    {
        std::lock_guard<std::mutex> guard(kept.lock);
        facts.sequence = is_between_two ? 0 : ++kept.counts[facts.group];
        kept.latest[kept.total++ % kept.latest.size()] = facts;
    }
    add_args(facts);
}

/* A backend's own range, such as gloo:all_reduce, may begin on any thread. It was made within its
 * operator, so it has that one's thread and a later handle. */
void describe_work(const at::RecordFunction &call)
{
    std::string_view name = call.name();
    if (name.find(':') == name.npos)
        return;
    books &kept = the_books();
    std::unique_lock<std::mutex> guard(kept.lock);
    for (size_t age = 1; age <= std::min(kept.total, kept.latest.size()); age++) {
        const collective &candidate = kept.latest[(kept.total - age) % kept.latest.size()];
        if (candidate.thread != call.threadId() || candidate.handle >= call.handle())
            continue;
        collective facts = candidate;
        guard.unlock();
        profd_arg_next();
        add_args(facts);
        return;
    }
}

} // namespace

EXPORTED void profd_torch_describe_collective(const at::RecordFunction &call)
{
    if (call.isAsync())
        describe_work(call);
    else
        describe_operator(call);
}
