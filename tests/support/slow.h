/* Test(suite, name, SLOW) is left out of CI, and run by `make check-release`. */
#pragma once

#define SLOW_DESCRIPTION "slow"
#define SLOW .description = SLOW_DESCRIPTION
