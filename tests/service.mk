# What the tests of the service need beyond tests.mk.

test-programs: $(BUILD)/programs/trainee
