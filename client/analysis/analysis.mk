# The analyses' SQL is built into the programs.

$(BUILD)/generated/portable_views.part: $(sort $(wildcard client/analysis/sql/*.sql))
	$(call embed,client/analysis/tables/view_scripts.h,portable_view_scripts)

$(BUILD)/generated/session_views.part: $(sort $(wildcard client/analysis/sql/*/*.sql)) client/analysis/sql
	$(call embed,client/analysis/tables/view_scripts.h,session_view_scripts)

$(BUILD)/generated/views.c: $(BUILD)/generated/portable_views.part $(BUILD)/generated/session_views.part
	@cat $^ > $@
