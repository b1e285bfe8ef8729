#include "client/analysis/doctor/step_checks.h"

doctor_check *const step_checks[] = {
    steady_state_prepare,
    check_hang,
    check_slow_step,
    check_input_bound,
    check_straggler,
    check_gpu_idle,
    check_exposed_communication,
    NULL,
};

static int column_named(sqlite3_stmt *row, const char *name)
{
    int column = 0;
    while (column < sqlite3_column_count(row) &&
           strcmp(sqlite3_column_name(row, column), name) != 0)
        column++;
    return column;
}

int64_t row_int(sqlite3_stmt *row, const char *name)
{
    return sqlite3_column_int64(row, column_named(row, name));
}

const char *row_text(sqlite3_stmt *row, const char *name)
{
    const unsigned char *text = sqlite3_column_text(row, column_named(row, name));
    return text ? (const char *)text : "";
}

void finding_add_row_from(struct finding *finding, sqlite3_stmt *row, const char *name)
{
    finding_add_columns(finding, row, column_named(row, name));
}
