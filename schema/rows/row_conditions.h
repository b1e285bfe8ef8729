/* Conditions in SQL on a session's plain rows, which copies and analyses must agree about. */
#pragma once

/* Of `threads`: it has emitted nothing, and is known from samples or dumps alone. */
#define IS_ONLY_SEEN "(source_id IS NULL AND serial IS -1)"

/* Its `serial` for another file, which has no sources. */
#define SERIAL_ELSEWHERE "iif(" IS_ONLY_SEEN ", -1, NULL)"

/* Of `errors`. Format 1 has no mark for them, so there the form of the arguments tells. */
#define IS_UNCAUGHT                                                                                \
    "(args GLOB '*\"uncaught\":1[,}]*' OR args GLOB '{\"exception\":*\",\"traceback\":\"  File "   \
    "*')"

/* Of `processes`. */
#define HAS_FAILED                                                                                 \
    "(end_reason = 'abrupt'"                                                                       \
    " OR iif(json_valid(properties), json_extract(properties, '$.exit_status') + 0, 0))"

/* Of `stretches`. Each argument is SQL. */
#define STRETCH_OVERLAPS(process, from, to)                                                        \
    "stretches.process_id = " process " AND stretches.ts < " to                                    \
    " AND stretches.ts + stretches.dur > " from " AND stretches.ts >= ifnull((SELECT"              \
    " max(earlier.ts) FROM main.stretches AS earlier WHERE earlier.process_id = " process          \
    " AND earlier.ts <= " from "), " from ")"
