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

# Two builds of a library, and another that looks for it in ../lib.
PART = $(CC) -shared -fPIC -Xlinker --build-id -Xlinker -soname=$(1)
$(BUILD)/programs/part_1.so $(BUILD)/programs/part_2.so: $(BUILD)/programs/part_%.so: tests/programs/part.c
	$(call BUILD_PROGRAM,$(call PART,libpart.so.1) -DBUILD=$*,)

PART_USER_FLAGS = -Wl,--no-as-needed,--enable-new-dtags '-Wl,-rpath,$$ORIGIN/../lib'
$(BUILD)/programs/part_user.so: tests/programs/part.c $(BUILD)/programs/part_1.so
	$(call BUILD_PROGRAM,$(call PART,libuser.so) -DBUILD=3,$(PART_USER_FLAGS) $(filter %.so,$^))

$(BUILD)/programs/ailments: tests/programs/ailments.c $(SDK)
	$(call BUILD_PROGRAM,$(CC),$(WITH_LIBPROFD) -ldl)
