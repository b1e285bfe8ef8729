# The tests of the Python package, which `make test` runs, and those that need PyTorch and the wheel.

.PHONY: wheel python-tests test-frameworks framework-tests

PYTEST := $(PYTHON_TOOLS)/bin/pytest
FRAMEWORKS := build/tools/frameworks
HTA := build/tools/hta
TORCH = $(shell echo $(FRAMEWORKS)/lib/python*/site-packages/torch)
WITH_TORCH_HEADERS = -std=c++20 -DNDEBUG -isystem $(TORCH)/include
RUN_PYTEST = PROFD_TEST_BUILD="$(abspath $(BUILD))" PYTHONDONTWRITEBYTECODE=1 \
	PROFD_TEST_PERFETTO="$(abspath $(PERFETTO))/viztracer" $(PYTEST) -q $(PYTEST_FLAGS)

$(PYTEST): | $(PYTHON_TOOLS)/bin/pip
	@$(PYTHON_TOOLS)/bin/pip install --quiet --disable-pip-version-check pytest==9.2.0

$(FRAMEWORKS)/installed: tests/frameworks/requirements.txt
	@echo "Installing PyTorch and the other frameworks, about 6 GB, into $(@D)"
	@python3 -m venv $(@D)
	@$(@D)/bin/pip install --quiet --disable-pip-version-check --no-cache-dir -r $<
	@touch $@

$(HTA)/installed: tests/frameworks/requirements-hta.txt
	@python3 -m venv $(@D)
	@$(@D)/bin/pip install --quiet --disable-pip-version-check --no-cache-dir --no-deps -r $<
	@touch $@

wheel: | $(PYTHON_TOOLS)/bin/pip
	@rm -rf build/wheel
	$(PYTHON_TOOLS)/bin/pip wheel --quiet --disable-pip-version-check --no-deps -w build/wheel .

python-tests: all $(PYTEST) $(PERFETTO)/viztracer
	@$(if $(SANITIZE),echo "skipped tests/python: a plain Python cannot load a sanitized libprofd")
	@$(RUN_PYTEST) $(wildcard tests/verdicts) $(if $(SANITIZE),,tests/python)

framework-tests: $(HTA)/installed
framework-tests: all wheel $(FRAMEWORKS)/installed $(PYTEST) $(PERFETTO)/viztracer
	@PROFD_TEST_FRAMEWORKS="$(abspath $(FRAMEWORKS))" $(RUN_PYTEST) tests/frameworks

test-frameworks:
	@scripts/packages install build test python browser java
	@$(MAKE) --no-print-directory nvidia
	@$(MAKE) --no-print-directory -j$(JOBS) framework-tests
