/* The blocks whose allocation was recorded. Freeing any other would look like a fault. */
#pragma once

#include "client/collectors/torch/collector.h"

#include <atomic>
#include <mutex>
#include <pthread.h>
#include <unordered_set>

class blocks
{
  public:
    /* Never destroyed: tensors are freed until the very end. */
    static blocks &only()
    {
        static blocks *const made = [] {
            pthread_atfork([] { only().lock.lock(); }, [] { only().lock.unlock(); },
                           [] {
                               only().live.clear();
                               only().lock.unlock();
                           });
            return new blocks;
        }();
        return *made;
    }

    void note_alloc(const char *pool, const void *address, size_t size) noexcept
    {
        if (!is_on || !address)
            return;
        try {
            std::lock_guard<std::mutex> guard(lock);
            live.insert(address);
        } catch (const std::bad_alloc &) {
            profd_collector_bad_value();
            return;
        }
        profd_alloc(pool, address, size);
    }

    void note_free(const char *pool, const void *address) noexcept
    {
        std::unique_lock<std::mutex> guard(lock);
        bool was_noted = live.erase(address) > 0;
        guard.unlock();
        if (was_noted)
            profd_free(pool, address);
    }

    std::atomic<bool> is_on{false};

  private:
    std::mutex lock;
    std::unordered_set<const void *> live;
};
