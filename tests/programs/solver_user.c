/* Calls whichever libsolver the loader finds, once in each step. */
#include <profd.h>

void solve(void);

int main(void)
{
    profd_flush(60000);
    for (int step = 0; step < 20; step++) {
        profd_step(step);
        PROFD_SCOPE("train", "iteration");
        solve();
    }
    profd_step_end();
    return 0;
}
