# The tests of what doctor, diff, top, stats and report say. Python only runs programs in them, so
# they work in a sanitized build too.

.PHONY: verdict-tests
VERDICT_PROGRAMS := $(addprefix $(BUILD)/programs/,write_session trainee ailments openmp_teams \
	part_1.so part_2.so part_user.so)
test-programs python-tests: $(VERDICT_PROGRAMS)

verdict-tests: all $(VERDICT_PROGRAMS) $(PYTEST)
	@$(RUN_PYTEST) tests/verdicts

$(BUILD)/programs/write_session: $(call objects,objects,tests/verdicts/write_session.c) $(CORE)
	@mkdir -p $(@D)
	@echo "  LD  $@"
	@$(LINK) $^ $(CORE_LIBRARIES) -o $@
