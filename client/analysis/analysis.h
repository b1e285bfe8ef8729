/*
 * The analysis library. Code outside it includes this header alone.
 *
 * A call takes a session and a selection, and returns data. It prints nothing and leaves both as
 * they were. What the user should be told besides goes into the caller's notices.
 */
#pragma once

#include "client/analysis/account/account.h"
#include "client/analysis/diff/diff.h"
#include "client/analysis/doctor/doctor.h"
#include "client/analysis/merge/merge.h"
#include "client/analysis/session/gap_notices.h"
#include "client/analysis/session/launches.h"
#include "client/analysis/session/select.h"
#include "client/analysis/session/session.h"
#include "client/analysis/session/window.h"
#include "client/analysis/stats/facts.h"
#include "client/analysis/stats/functions.h"
#include "client/analysis/stats/profile.h"
#include "client/analysis/stats/stacks.h"
#include "client/analysis/stats/statistics.h"
#include "client/analysis/stats/step_list.h"
#include "client/analysis/stats/thread_stacks.h"
#include "client/analysis/tables/computed_table.h"
#include "client/analysis/tables/gpu_walk.h"
#include "client/analysis/tables/session_sql.h"
#include "client/analysis/tables/tables.h"
#include "client/analysis/top/snapshot.h"
