# The analyses' SQL is built into the programs.

SCRIPT_LISTS := $(addprefix $(BUILD)/generated/,portable_view_scripts session_view_scripts doctor_scripts)

$(BUILD)/generated/portable_view_scripts: $(sort $(wildcard client/analysis/sql/*.sql))
$(BUILD)/generated/session_view_scripts: \
	$(filter-out client/analysis/sql/doctor/%,$(sort $(wildcard client/analysis/sql/*/*.sql)))
$(BUILD)/generated/doctor_scripts: $(sort $(wildcard client/analysis/sql/doctor/*.sql))
$(SCRIPT_LISTS):
	$(call embed,client/analysis/tables/view_scripts.h,$(@F))

$(BUILD)/generated/views.c: $(SCRIPT_LISTS)
	@cat $^ > $@
