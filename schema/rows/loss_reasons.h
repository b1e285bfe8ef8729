/* Conditions on a row of `losses`, in SQL. */
#pragma once

/* The index `expiry_by_process` serves only a query that has these very words. */
#define LOSS_IS_EXPIRY "reason IN ('outline_only', 'expired', 'evicted')"

/* Wherever a number of lost events is shown, it is the sum of these rows. The others are for events
 * that were left out on request, or were stored and have since made way. */
#define LOSS_IS_FAULT "reason != 'paused' AND NOT " LOSS_IS_EXPIRY

/* Given 1, it takes in the losses whose rows have expired, and so is of the session's whole life.
 */
#define SELECT_LOST_EVENTS                                                                         \
    "SELECT total(events) + ? * (SELECT total(value) FROM main.meta WHERE key = "                  \
    "'lost_and_expired')"                                                                          \
    " FROM losses WHERE " LOSS_IS_FAULT
