/* What a site of the account means as a cause of slowness. */
#pragma once

#include "client/analysis/doctor/doctor.h"

/* Unknown for a part that is no cause, such as waiting for a CPU. */
enum cause site_cause(const struct code_site *site);

/* Such as "sleeping in upload (train.py:3)". */
void site_describe(struct buffer *text, const struct code_site *site);

/* Empty if nothing fits. */
const char *cause_advice(enum cause cause, const struct code_site *site);

/* As stack_frame_describe, but the path is cut to its last folder. */
void frame_describe_briefly(struct buffer *text, const struct stack_frame *frame);
