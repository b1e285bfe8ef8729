#include "daemon/host/nvml.h"
