// The interface from C++: static initialisers, templates, lambdas and exceptions.
#include <profd.h>

#include <stdexcept>
#include <thread>

namespace
{

struct Lifetime {
    Lifetime() noexcept
    {
        PROFD_SCOPE("c++", "constructor");
    }
    ~Lifetime()
    {
        PROFD_SCOPE("c++", "destructor");
    }
} lifetime;

template <typename Error> void fail()
{
    PROFD_SCOPE("c++", "thrower");
    throw Error("on purpose");
}

} // namespace

int main()
{
    PROFD_SCOPE("c++", "main");
    try {
        fail<std::runtime_error>();
    } catch (const std::exception &) {
        PROFD_SCOPE("c++", "handler");
    }
    std::thread([] { PROFD_SCOPE("c++", "lambda"); }).join();
}
