# A program, and two builds of its library, for the tests of `profctl diff`.

SOLVERS := $(addprefix $(BUILD)/programs/solver-,current/libsolver.so.1 stale/libsolver.so.1)
test-programs python-tests: $(BUILD)/programs/solver_user $(SOLVERS)

$(SOLVERS): $(BUILD)/programs/solver-%/libsolver.so.1: tests/programs/solver.c $(SDK)
	$(call BUILD_PROGRAM,$(CC) -shared -fPIC -DPAUSE_MS=$(if $(filter stale,$*),60,1), \
		-Xlinker -soname=libsolver.so.1 -Xlinker --build-id $(WITH_LIBPROFD))

$(BUILD)/programs/solver_user: tests/programs/solver_user.c $(firstword $(SOLVERS))
	$(call BUILD_PROGRAM,$(CC),$(firstword $(SOLVERS)) $(WITH_LIBPROFD))
