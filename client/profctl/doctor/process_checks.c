#include "client/profctl/doctor/doctor.h"

doctor_check *const process_checks[] = {NULL};
