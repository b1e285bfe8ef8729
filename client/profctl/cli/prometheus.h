/* The daemon's status in Prometheus's text format. */
#pragma once

#include "proto/profd.pb-c.h"

/* Gives an exit status. */
int prometheus_print(const Profd__Status *status);
