# The programs that the tests record, built as a user builds them.

test-programs: $(BUILD)/examples/train $(addprefix $(BUILD)/programs/,puppet scenarios cplusplus \
	static_user disabled plugin_host shared_plugin.so static_plugin.so random_program lockstep \
	trainee serial_job fault_shim.so openmp_teams thread_cases standard_threads)

define BUILD_PROGRAM
	@mkdir -p $(@D)
	@echo "  CC  $@"
	@$(1) $(AS_USER) $(filter %.c %.cpp,$^) $(2) -o $@
endef

$(BUILD)/programs/%: tests/programs/%.c $(SDK)
	$(call BUILD_PROGRAM,$(CC),$(WITH_LIBPROFD) -lm)

$(BUILD)/programs/scenarios: $(wildcard tests/programs/scenarios*.[ch])

$(BUILD)/programs/cplusplus: tests/programs/cplusplus.cpp $(SDK)
	$(call BUILD_PROGRAM,$(CXX) -std=c++11 -pedantic -Wshadow,$(WITH_LIBPROFD))

$(BUILD)/programs/disabled: tests/programs/every_call.c $(SDK)
	$(call BUILD_PROGRAM,$(CC) -DPROFD_DISABLE,)

$(BUILD)/programs/static_user: tests/programs/every_call.c $(SDK) $(BUILD)/lib/libprofd.a
	$(call BUILD_PROGRAM,$(CC) -std=c99 -pedantic $(if $(SANITIZE),,-static),$(BUILD)/lib/libprofd.a)

$(BUILD)/programs/plugin_host: tests/programs/plugin_host.c $(FLAGS)
	$(call BUILD_PROGRAM,$(CC),-ldl)

$(BUILD)/programs/shared_plugin.so: tests/programs/plugin.c $(SDK)
	$(call BUILD_PROGRAM,$(CC) -shared -fPIC,$(WITH_LIBPROFD))

$(BUILD)/programs/static_plugin.so: tests/programs/plugin.c $(SDK) $(BUILD)/lib/libprofd.a
	$(call BUILD_PROGRAM,$(CC) -shared -fPIC,$(BUILD)/lib/libprofd.a)

# It is loaded before a sanitizer's runtime, whose malloc it must not replace.
$(BUILD)/programs/fault_shim.so: tests/programs/fault_shim.c tests/programs/fault_shim.h $(FLAGS)
	$(call BUILD_PROGRAM,$(CC) -shared -fPIC,-fno-sanitize=all $(if $(SANITIZE),-DLEAVE_MALLOC_ALONE))

# In a checked build, the collector tracks only the programs that link libprofd.
AS_UNINSTRUMENTED = -g $(if $(SANITIZE),-Xlinker --no-as-needed $(WITH_LIBPROFD))

$(BUILD)/programs/openmp_teams: tests/programs/openmp_teams.c $(SDK)
	$(call BUILD_PROGRAM,$(CC) -fopenmp,$(AS_UNINSTRUMENTED))

$(BUILD)/programs/standard_threads: tests/programs/standard_threads.cpp $(SDK)
	$(call BUILD_PROGRAM,$(CXX) -std=c++11,$(AS_UNINSTRUMENTED))
