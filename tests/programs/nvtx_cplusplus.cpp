/* NVTX's C++ interface. */
#include <nvtx3/nvtx3.hpp>

struct solver {
    static constexpr const char *name = "solver";
};

static void solve()
{
    NVTX3_FUNC_RANGE_IN(solver);
    const nvtx3::named_category_in<solver> algebra{3, "algebra"};
    const nvtx3::scoped_range_in<solver> range{"factor", algebra, nvtx3::payload{2.5}};
    nvtx3::mark_in<solver>(L"pivot");
}

int main()
{
    const nvtx3::unique_range whole{"whole"};
    const nvtx3::scoped_range range{"main"};
    solve();
    return 0;
}
