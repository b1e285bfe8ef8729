/* A function's hottest lines, and which of them grew. */
#include "client/analysis/diff/stages.h"

#include <math.h>

/* Two lines of one number are that much more likely to be the same line. */
#define SAME_NUMBER_WEIGHT 1.25F

void hot_lines_add(struct hot_line *lines, int64_t number, double time)
{
    struct hot_line *chosen = lines;
    for (size_t index = 1; index < MOST_HOT_LINES && chosen->number != number; index++) {
        if (lines[index].number == number || lines[index].time < chosen->time)
            chosen = &lines[index];
    }
    *chosen = (struct hot_line){(int32_t)number, chosen->time + (float)time};
}

static int compare_lines(const void *first, const void *second)
{
    return COMPARE(((const struct hot_line *)first)->number,
                   ((const struct hot_line *)second)->number);
}

void hot_lines_complete(struct hot_line *lines, size_t steps)
{
    for (size_t index = 0; index < MOST_HOT_LINES; index++)
        lines[index].time /= (float)steps;
    qsort(lines, MOST_HOT_LINES, sizeof *lines, compare_lines);
}

static float likeness_of_lines(struct hot_line a, struct hot_line b)
{
    float least = fminf(a.time, b.time);
    float weight = a.number == b.number ? SAME_NUMBER_WEIGHT : 1;
    return least > 0 ? weight * least * least / fmaxf(a.time, b.time) : 0;
}

/* Lines may shift but keep their order, so they are aligned as two texts are. */
int32_t line_that_grew_most(const struct hot_line *a, const struct hot_line *b)
{
    float best[MOST_HOT_LINES + 1][MOST_HOT_LINES + 1] = {0};
    for (size_t in_a = MOST_HOT_LINES; in_a-- > 0;) {
        for (size_t in_b = MOST_HOT_LINES; in_b-- > 0;)
            best[in_a][in_b] = fmaxf(best[in_a + 1][in_b + 1] + likeness_of_lines(a[in_a], b[in_b]),
                                     fmaxf(best[in_a + 1][in_b], best[in_a][in_b + 1]));
    }
    struct hot_line most = {0};
    for (size_t in_a = 0, in_b = 0; in_b < MOST_HOT_LINES; in_b++) {
        while (in_a < MOST_HOT_LINES && best[in_a][in_b] == best[in_a + 1][in_b])
            in_a++;
        bool is_new = in_a == MOST_HOT_LINES || best[in_a][in_b] == best[in_a][in_b + 1];
        float growth = b[in_b].time - (is_new ? 0 : a[in_a++].time);
        if (growth > most.time)
            most = (struct hot_line){b[in_b].number, growth};
    }
    return most.number;
}

int32_t hottest_line(const struct hot_line *lines)
{
    return line_that_grew_most((struct hot_line[MOST_HOT_LINES]){0}, lines);
}
