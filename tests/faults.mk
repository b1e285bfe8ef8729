# What the tests of faults need beyond tests.mk.

test-programs: $(BUILD)/programs/serial_job $(BUILD)/programs/fault_shim.so

# It is loaded before a sanitizer's runtime, whose malloc it must not replace.
$(BUILD)/programs/fault_shim.so: tests/programs/fault_shim.c tests/programs/fault_shim.h
	$(call BUILD_PROGRAM,$(CC) -shared -fPIC,-fno-sanitize=all $(if $(SANITIZE),-DLEAVE_MALLOC_ALONE))

# For tests/support/failing_calls.c.
$(BUILD)/run-tests: private LINK += -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray

include tests/threads.mk
