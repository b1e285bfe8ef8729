# The tests of the reader of Python's stacks, and the interpreters that they run in.

.PHONY: interpreters python-layouts

# conda-forge's builds, oldest first. A `t` marks one that is free-threaded.
INTERPRETER_VERSIONS := 3.10 3.11 3.12 3.13 3.13t 3.14 3.14t
INTERPRETERS := $(INTERPRETER_VERSIONS:%=build/tools/cpython-%)

$(INTERPRETERS:=/bin/python): build/tools/cpython-%/bin/python:
	@echo "Installing CPython $* into build/tools/cpython-$*"
	@micromamba create --quiet --yes --prefix $(abspath build/tools/cpython-$*) \
		--override-channels --channel conda-forge python=$(*:t=) \
		$(if $(filter %t,$*),python-freethreading)

interpreters:
	@if command -v micromamba >/dev/null; then \
		$(MAKE) --no-print-directory -j1 $(INTERPRETERS:=/bin/python); \
	else \
		echo "There is no micromamba, so the stack reader is tested only with the Pythons that are installed"; \
	fi

python-layouts: $(INTERPRETERS:=/bin/python)
	python3 scripts/python_layouts.py $(INTERPRETERS:=/include/python3*) > client/stacks/python_layouts.inc

test-programs: $(BUILD)/programs/stack_probe.so

# Only slow tests need them.
python-tests: $(if $(filter no,$(SLOW)),,interpreters)

$(BUILD)/programs/stack_probe.so: $(call objects,objects,tests/programs/stack_probe.c \
		$(filter client/stacks/python_%,$(STACKS)) $(COMMON))
	@mkdir -p $(@D)
	@echo "  LD  $@"
	@$(LINK) -shared $^ -o $@
