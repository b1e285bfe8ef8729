# The analyses' SQL is built into the programs.

$(BUILD)/generated/views.c: $(sort $(wildcard client/analysis/sql/*.sql))
	$(call embed,client/analysis/tables/views.h,schema_views)
