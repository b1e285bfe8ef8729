# MXNet needs an older NumPy than the other frameworks, so it has an environment of its own.

MXNET := build/tools/mxnet

$(MXNET)/installed: tests/frameworks/mxnet-requirements.txt
	@echo "Installing MXNet into $(@D)"
	@python3 -m venv $(@D)
	@$(@D)/bin/pip install --quiet --disable-pip-version-check --no-cache-dir -r $<
	@touch $@

framework-tests: $(MXNET)/installed
