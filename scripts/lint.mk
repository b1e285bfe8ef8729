# `make lint` checks all code, tests too. `make format` rewrites it as the checks want it.

.PHONY: lint lint-checks format

SOURCE_FOLDERS := common proto schema daemon client examples tests
C_SOURCES := $(shell find $(SOURCE_FOLDERS) -name '*.c')
FORMATTED := $(shell find $(SOURCE_FOLDERS) -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu')
RUFF := $(PYTHON_TOOLS)/bin/ruff

$(RUFF): | $(PYTHON_TOOLS)/bin/pip
	$(PYTHON_TOOLS)/bin/pip install --quiet --disable-pip-version-check ruff==0.8.4

TIDY_FLAGS = $(LANGUAGE) $(WITH_CUDA_HEADERS) $(WITH_PYTHON_HEADERS) -Iclient/include
$(BUILD)/tidy/client/analysis/tables/extension.c.ok: TIDY_FLAGS += $(FLAVOUR_extension)
$(BUILD)/tidy/tests/programs/part.c.ok: TIDY_FLAGS += -DBUILD=1
$(BUILD)/tidy/%.cpp.ok: TIDY_FLAGS = -std=c++11 $(WITH_CUDA_HEADERS) -Iclient/include
WITH_TORCH := $(patsubst %,$(BUILD)/tidy/%.ok,$(wildcard client/collectors/torch/*.cpp tests/bench/*.cpp))
$(WITH_TORCH): TIDY_FLAGS = $(WITH_TORCH_HEADERS) $(WITH_CUDA_HEADERS) -I.
$(WITH_TORCH): | $(FRAMEWORKS)/installed

$(BUILD)/tidy/%.ok: % .clang-tidy $(filter %.h,$(FORMATTED)) | $(GENERATED)
	@echo "  TIDY  $<"
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(TIDY_FLAGS) 2>$@.log || { cat $@.log; false; }
	@touch $@

lint-checks: $(RUFF) $(FRAMEWORKS)/installed $(patsubst %,$(BUILD)/tidy/%.ok,$(C_SOURCES) $(filter %.cpp,$(FORMATTED)))
	@echo "  clang-format" && clang-format --dry-run --Werror $(FORMATTED)
	$(RUFF) check --no-cache .
	$(RUFF) format --no-cache --check .
	MYPYPATH=client/python $(FRAMEWORKS)/bin/mypy --strict --cache-dir $(BUILD)/mypy \
		client/python examples/pytorch tests/tools tests/bench
	$(FRAMEWORKS)/bin/mypy --strict --cache-dir $(BUILD)/mypy-spark \
		--python-executable $(PARQUET)/bin/python examples/spark
	scripts/check-layout

lint:
	@scripts/packages install build test bench lint python
	@$(MAKE) --no-print-directory nvidia
	@$(MAKE) --no-print-directory -j$(JOBS) lint-checks

format: $(RUFF)
	@clang-format -i $(FORMATTED)
	$(RUFF) format --no-cache .
