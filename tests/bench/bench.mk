# `make bench` and `make soak` take some minutes, and want the machine to themselves.
# BENCH_FLAGS=--quick is a trial.

.PHONY: bench bench-programs soak

BENCH_FLAGS_profd = $(WITH_LIBPROFD)
BENCH_FLAGS_paced = $(WITH_LIBPROFD)
BENCH_FLAGS_lttng = -llttng-ust -ldl
BENCH_FLAGS_uftrace = -pg

$(BUILD)/bench/work_%: tests/bench/work_%.c $(wildcard tests/bench/*.h) $(SDK)
	@mkdir -p $(@D)
	@echo "  CC  $@"
	@$(CC) $(AS_USER) -I. $< $(BENCH_FLAGS_$*) -o $@

$(BUILD)/bench/empty_context.abi3.so: tests/bench/empty_context.c
	$(call BUILD_PROGRAM,$(CC) $(WITH_PYTHON_HEADERS) -shared -fPIC,)

$(BUILD)/bench/empty_callback.so: tests/bench/empty_callback.cpp $(FRAMEWORKS)/installed
	$(call BUILD_PROGRAM,$(CXX) $(WITH_TORCH_HEADERS) -shared -fPIC,-L$(TORCH)/lib -ltorch_cpu -lc10)

bench-programs: $(BUILD)/bench/empty_context.abi3.so $(BUILD)/bench/empty_callback.so
bench-programs: all $(FAKE_GPU) $(addprefix $(BUILD)/bench/work_,floor profd paced lttng uftrace)

bench:
	@scripts/packages install build bench python
	@$(MAKE) --no-print-directory nvidia || echo "That failed, so the CUPTI collector is not measured"
	@$(MAKE) --no-print-directory -j$(JOBS) bench-programs
	@python3 -B tests/bench/bench.py $(BUILD) $(BENCH_FLAGS)

soak:
	@scripts/packages install build bench
	@$(MAKE) --no-print-directory -j$(JOBS) all $(BUILD)/bench/work_paced
	@python3 -B tests/bench/soak.py $(BUILD) $(BENCH_FLAGS)
