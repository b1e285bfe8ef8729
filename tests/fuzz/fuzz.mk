# `make fuzz` runs each fuzzer in turn for FUZZ_SECONDS, and keeps its corpus for the next time.
# FUZZ_TARGETS='frame salvage' runs some. FUZZ_QUICK=1 is a short run from the seeds alone, with a
# fixed random seed and number of inputs.
#
# An input that fails is saved as build/fuzz/NAME-crash-*; `build/fuzz/NAME FILE` replays it.

.PHONY: fuzz fuzz-programs

FUZZ_SECONDS ?= 180
FUZZ_TARGETS ?= $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_CC ?= clang
FUZZ := $(BUILD)/fuzz

# Each takes a few seconds.
FUZZ_RUNS_chunk := 20000
FUZZ_RUNS_config := 50000
FUZZ_RUNS_frame := 1000
FUZZ_RUNS_import := 2000
FUZZ_RUNS_salvage := 1000
FUZZ_RUNS_units := 100000

# Sixteen patches. Left alone, libFuzzer would take minutes to try more than two.
FUZZ_FLAGS_salvage := -max_len=192 -len_control=0

# Hints from comparisons include addresses, which would make two runs with one seed differ.
FUZZ_REPEATABLE := -seed=1 -use_cmp=0
FUZZ_LIMIT = $(if $(FUZZ_QUICK),$(FUZZ_REPEATABLE) -runs=$(FUZZ_RUNS_$(1)),\
	-max_total_time=$(FUZZ_SECONDS))
FUZZ_CORPUS = $(FUZZ)/$(if $(FUZZ_QUICK),quick,corpus)/$(1)

# The code under test gets a clock that stands still, so that an input does the same every time.
FLAVOUR_fuzz := -O1 -fsanitize=fuzzer-no-link -Dclock_gettime=fuzz_clock_gettime
$(eval $(call COMPILE_RULE,fuzz))
$(FUZZ)/%: override CC := $(FUZZ_CC)
$(FUZZ)/%: SANITIZERS := $(SANITIZE_address)

FUZZ_OBJECTS := $(call objects,fuzz,$(COMMON) $(PROTO) $(SCHEMA) $(filter %/config.c,$(DAEMON)) \
	$(filter client/formats/import/%,$(FORMATS)) $(filter-out %_fuzz.c,$(wildcard tests/fuzz/*.c)))
FUZZ_PROGRAMS := $(addprefix $(FUZZ)/,$(FUZZ_TARGETS))

# From an archive, a fuzzer takes only the code that it uses, and has fewer counters to scan.
$(FUZZ)/core.a: $(FUZZ_OBJECTS)
	@rm -f $@ && $(AR) rcs $@ $^

$(FUZZ_PROGRAMS): $(FUZZ)/%: $(FUZZ)/tests/fuzz/%_fuzz.o $(FUZZ)/tests/fuzz/fuzz.o $(FUZZ)/core.a
	@echo "  LD  $@"
	@$(LINK) -fsanitize=fuzzer $(filter %.o,$^) $(FUZZ)/core.a $(CORE_LIBRARIES) -o $@

fuzz-programs: $(FUZZ_PROGRAMS)

define RUN_FUZZER
	@echo "  FUZZ  $(1)"
	@mkdir -p $(FUZZ_CORPUS)
	@PROFD_FUZZ_SEEDS=$(FUZZ_CORPUS) UBSAN_OPTIONS=print_stacktrace=1 $(FUZZ)/$(1) $(FUZZ_LIMIT) \
		-timeout=20 -reload=0 -artifact_prefix=$(FUZZ)/$(1)- $(FUZZ_FLAGS_$(1)) $(FUZZ_FLAGS) \
		$(FUZZ_CORPUS) 2>$(FUZZ)/$(1).log || { grep -v "^#" $(FUZZ)/$(1).log; false; }
	@grep -w DONE $(FUZZ)/$(1).log

endef

fuzz:
	@scripts/packages install build fuzz
	@$(MAKE) --no-print-directory -j$(JOBS) fuzz-programs
	@rm -rf $(FUZZ)/quick
	$(foreach target,$(FUZZ_TARGETS),$(call RUN_FUZZER,$(target)))

-include $(shell find $(FUZZ) -name '*.d' 2>/dev/null)
