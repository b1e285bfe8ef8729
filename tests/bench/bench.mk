# `make bench` takes some minutes, and wants the machine to itself. BENCH_FLAGS=--quick is a trial.

.PHONY: bench bench-programs

BENCH_FLAGS_profd = $(WITH_LIBPROFD)
BENCH_FLAGS_lttng = -llttng-ust -ldl
BENCH_FLAGS_uftrace = -pg

$(BUILD)/bench/work_%: tests/bench/work_%.c $(wildcard tests/bench/*.h) $(SDK)
	@mkdir -p $(@D)
	@echo "  CC  $@"
	@$(CC) $(AS_USER) -I. $< $(BENCH_FLAGS_$*) -o $@

bench-programs: all $(addprefix $(BUILD)/bench/work_,floor profd lttng uftrace)

bench:
	@scripts/packages install build bench
	@$(MAKE) --no-print-directory -j$(JOBS) bench-programs
	@python3 -B tests/bench/bench.py $(BUILD) $(BENCH_FLAGS)
