/* The account, at the head of the doctor's output. */
#pragma once

#include "client/analysis/analysis.h"

void account_print(const struct account *account, struct sql *sql);
