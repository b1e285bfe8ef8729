# The tests that are written in Python, and the environments that they need.

.PHONY: wheel test-python python-tests test-frameworks framework-tests

FRAMEWORKS := build/tools/frameworks
PARQUET := build/tools/parquet
TORCH = $(shell echo $(FRAMEWORKS)/lib/python*/site-packages/torch)
WITH_TORCH_HEADERS = -std=c++20 -DNDEBUG -isystem $(TORCH)/include
PIP_INSTALL := install --quiet --disable-pip-version-check --no-cache-dir

PYTEST := $(PYTHON_TOOLS)/installed
PYTEST_FLAGS ?= --numprocesses $(TEST_JOBS) --dist worksteal
PYTEST_SLOW_no := -m 'not slow'
PYTEST_SLOW_only := -m slow
RUN_PYTEST = $(TEST_ENVIRONMENT) PYTHONDONTWRITEBYTECODE=1 \
	$(PYTHON_TOOLS)/bin/pytest -q $(PYTEST_SLOW_$(SLOW)) $(PYTEST_FLAGS)

$(PYTHON_TOOLS)/installed: tests/requirements.txt | $(PYTHON_TOOLS)/bin/pip
	@$(@D)/bin/pip $(PIP_INSTALL) -r $<
	@touch $@

# Each has an environment of its own: MXNet needs an older NumPy, and the others must work without
# pyarrow.
ENVIRONMENTS := $(patsubst %,build/tools/%/installed,frameworks hta mxnet parquet)
build/tools/hta/installed: PIP_INSTALL += --no-deps
$(ENVIRONMENTS): build/tools/%/installed: tests/frameworks/requirements/%.txt
	@echo "Installing $< into $(@D)$(if $(filter frameworks,$*), (about 6 GB))"
	@python3 -m venv $(@D)
	@$(@D)/bin/pip $(PIP_INSTALL) -r $<
	@touch $@

wheel: | $(PYTHON_TOOLS)/bin/pip
	@rm -rf build/wheel
	$(PYTHON_TOOLS)/bin/pip wheel --quiet --disable-pip-version-check --no-deps -w build/wheel .

# A plain Python cannot load a sanitized libprofd, but the tests of verdicts only run programs.
python-tests: test-programs $(PYTEST)
	@$(RUN_PYTEST) tests/verdicts $(if $(SANITIZE),,tests/python)

test-python: test-tools
	@$(MAKE) --no-print-directory -j$(JOBS) python-tests

# Only slow tests use a browser, Java, or an environment other than PyTorch's.
framework-tests: test-programs wheel $(PYTEST) \
		$(if $(filter no,$(SLOW)),$(FRAMEWORKS)/installed,$(ENVIRONMENTS))
	@$(RUN_PYTEST) tests/frameworks

test-frameworks: test-tools
	@scripts/packages install $(if $(filter no,$(SLOW)),,browser java)
	@$(MAKE) --no-print-directory -j$(JOBS) framework-tests
