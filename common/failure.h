/* Why a call failed, in words for the user. Library code fills one in instead of logging. */
#pragma once

#include "common/base.h"

struct failure {
    char message[2048];
};

void failure_describe(struct failure *failure, const char *format, ...) PRINTF_LIKE(2);

/* Describes the failure and gives `code`, a negative errno. */
#define FAIL(failure, code, ...) (failure_describe(failure, __VA_ARGS__), (code))
