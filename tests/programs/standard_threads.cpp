/* Creates threads through the templates of C++. It knows nothing of profd. */
#include <future>
#include <thread>

namespace loader
{
__attribute__((noinline)) int prefetch(int batch)
{
    std::thread([] {}).join();
    return std::async(std::launch::async, [batch] { return batch; }).get();
}
} // namespace loader

int main(int count, char **)
{
    return loader::prefetch(count) - count;
}
