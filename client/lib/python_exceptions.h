/* Uncaught exceptions of a Python program that has not imported profd. All of these need the GIL.
 */
#pragma once

#include "common/base.h"

/* Before `threading` is imported. False if it is open already, or this Python lacks a function. */
bool python_exceptions_open(void);

/* These get the arguments of audit events. */
void python_exceptions_on_uncaught(void *details);
void python_exceptions_on_attribute(void *details);
