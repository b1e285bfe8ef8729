/* The scripts in client/analysis/sql/, each of which has CREATE VIEW statements. Ended by NULL. */
#pragma once

extern const char *const schema_views[];
