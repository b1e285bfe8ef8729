# pyarrow, Spark and DuckDB have an environment of their own, so that the others stay without them.

PARQUET := build/tools/parquet

$(PARQUET)/installed: tests/frameworks/requirements-parquet.txt
	@echo "Installing pyarrow, PySpark and DuckDB into $(@D)"
	@python3 -m venv $(@D)
	@$(@D)/bin/pip install --quiet --disable-pip-version-check --no-cache-dir -r $<
	@touch $@

framework-tests lint-checks: $(PARQUET)/installed
