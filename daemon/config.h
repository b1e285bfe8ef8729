#include "daemon/base/config.h"
