/* What the parts of the PyTorch collector share. Each is compiled for the job's own PyTorch. */
#pragma once

#include "client/include/profd_python.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace at
{
struct RecordFunction;
}

/* Adds arguments to an operator that has just begun, or to the async span that is about to. */
using describer = void (*)(const at::RecordFunction &);
