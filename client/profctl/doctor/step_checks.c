#include "client/profctl/doctor/doctor.h"

doctor_check *const step_checks[] = {NULL};
