# What the tests of thread tracking need beyond tests.mk.

THREAD_PROGRAMS := openmp_teams thread_cases standard_threads
test-programs: $(addprefix $(BUILD)/programs/,$(THREAD_PROGRAMS))

# In a checked build, the collector tracks only the programs that link libprofd.
AS_UNINSTRUMENTED = -g $(if $(SANITIZE),-Xlinker --no-as-needed $(WITH_LIBPROFD))

$(BUILD)/programs/openmp_teams: tests/programs/openmp_teams.c $(SDK)
	$(call BUILD_PROGRAM,$(CC) -fopenmp,$(AS_UNINSTRUMENTED))

$(BUILD)/programs/standard_threads: tests/programs/standard_threads.cpp $(SDK)
	$(call BUILD_PROGRAM,$(CXX) -std=c++11,$(AS_UNINSTRUMENTED))
