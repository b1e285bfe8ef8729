# `make bench`, `make bench-doctor` and `make soak` take some minutes, and want the machine to
# themselves. BENCH_FLAGS=--quick is a trial; for bench-doctor, BENCH_FLAGS=--help has the options.

.PHONY: bench bench-programs bench-doctor soak

BENCH_PROGRAMS := $(patsubst tests/bench/%.c,$(BUILD)/bench/%, \
	$(wildcard tests/bench/work_*.c tests/bench/mix_*.c))

# By the last word of a program's name; any other is one of profd's.
BENCH_WITH_floor = -pthread
BENCH_WITH_lttng = -llttng-ust -ldl
BENCH_WITH_uftrace = -pg
BENCH_WITH = $(or $(BENCH_WITH_$(lastword $(subst _, ,$*))),$(WITH_LIBPROFD) -ldl)

$(BENCH_PROGRAMS): $(BUILD)/bench/%: tests/bench/%.c $(wildcard tests/bench/*.h) $(SDK)
	@mkdir -p $(@D)
	@echo "  CC  $@"
	@$(CC) $(AS_USER) -I. $< $(BENCH_WITH) -o $@

$(BUILD)/bench/long_session: $(call objects,objects,tests/bench/long_session.c) $(CORE)
$(BUILD)/bench/hour_session $(BUILD)/bench/history_session: $(BUILD)/bench/%: \
	$(call objects,objects,tests/bench/doctor/%.c $(addprefix tests/bench/doctor/hour_,job.c events.c samples.c)) $(CORE)
$(BUILD)/bench/long_session $(BUILD)/bench/hour_session $(BUILD)/bench/history_session:
	@mkdir -p $(@D)
	@echo "  LD  $@"
	@$(LINK) $^ $(CORE_LIBRARIES) -o $@

$(BUILD)/bench/empty_context.abi3.so: tests/bench/empty_context.c $(FLAGS)
	$(call BUILD_PROGRAM,$(CC) $(WITH_PYTHON_HEADERS) -shared -fPIC,)

$(BUILD)/bench/empty_callback.so: tests/bench/empty_callback.cpp $(FRAMEWORKS)/installed $(FLAGS)
	$(call BUILD_PROGRAM,$(CXX) $(WITH_TORCH_HEADERS) -shared -fPIC,-L$(TORCH)/lib -ltorch_cpu -lc10)

SAMPLERS := build/tools/samplers
$(SAMPLERS)/installed: tests/bench/requirements.txt
	@python3 -m venv $(@D)
	@$(@D)/bin/pip $(PIP_INSTALL) -r $<
	@touch $@

bench-programs: $(SAMPLERS)/installed $(TRAINERS)/installed wheel
bench-programs: $(BUILD)/bench/empty_context.abi3.so $(BUILD)/bench/empty_callback.so
bench-programs: all $(FAKE_GPU) $(BENCH_PROGRAMS) $(BUILD)/bench/long_session $(BUILD)/bench/history_session

bench:
	@scripts/packages install build bench python
	@$(MAKE) --no-print-directory nvidia || echo "That failed, so the CUPTI collector is not measured"
	@$(MAKE) --no-print-directory -j$(JOBS) bench-programs
	@python3 -B tests/bench/bench.py $(BUILD) $(BENCH_FLAGS)

bench-doctor:
	@scripts/packages install build bench python
	@$(MAKE) --no-print-directory -j$(JOBS) all $(BUILD)/bench/hour_session $(TRAINERS)/installed
	@python3 -B tests/bench/doctor_score.py $(BUILD) --python $(TRAINERS)/bin/python $(BENCH_FLAGS)

soak:
	@scripts/packages install build bench
	@$(MAKE) --no-print-directory -j$(JOBS) all $(BUILD)/bench/work_paced
	@python3 -B tests/bench/soak.py $(BUILD) $(BENCH_FLAGS)
