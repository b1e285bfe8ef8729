/* GCC's OpenMP ends the threads that a smaller team does not need, and creates new ones for the
 * next larger team. This program knows nothing of profd. */
#include <stdio.h>

static int work_done;

static void wide_phase(void)
{
#pragma omp parallel num_threads(8)
    __atomic_fetch_add(&work_done, 1, __ATOMIC_RELAXED);
}

static void narrow_phase(void)
{
#pragma omp parallel num_threads(2)
    __atomic_fetch_add(&work_done, 1, __ATOMIC_RELAXED);
}

int main(void)
{
    for (int round = 0; round < 100; round++) {
        wide_phase();
        narrow_phase();
    }
    printf("%d\n", __atomic_load_n(&work_done, __ATOMIC_RELAXED));
    return 0;
}
