# What the tests of the doctor's checks on processes need.

AILING := $(addprefix $(BUILD)/programs/,ailments openmp_teams part_1.so part_2.so part_next.so \
	part_user.so)
.PHONY: ailing-programs
test-programs python-tests ailing-programs: $(AILING)

$(BUILD)/programs/ailments: tests/programs/ailments.c $(SDK)
	$(call BUILD_PROGRAM,$(CC) -g -fopenmp,$(WITH_LIBPROFD) -ldl)

PART = $(CC) -shared -fPIC -Xlinker --build-id -Xlinker -soname=$(1)

# Two builds of one version, the next version, and a library that looks for it in ../lib.
$(BUILD)/programs/part_1.so $(BUILD)/programs/part_2.so: $(BUILD)/programs/part_%.so: tests/programs/part.c
	$(call BUILD_PROGRAM,$(call PART,libpart.so.1) -DBUILD=$*,)

$(BUILD)/programs/part_next.so: tests/programs/part.c
	$(call BUILD_PROGRAM,$(call PART,libpart.so.2) -DBUILD=3,)

PART_USER_FLAGS = -Wl,--no-as-needed,--enable-new-dtags '-Wl,-rpath,$$ORIGIN/../lib'
$(BUILD)/programs/part_user.so: tests/programs/part.c $(BUILD)/programs/part_1.so
	$(call BUILD_PROGRAM,$(call PART,libuser.so) -DBUILD=4,$(PART_USER_FLAGS) $(filter %.so,$^))
