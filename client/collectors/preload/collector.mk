# The collector of thread births and exit statuses, which is loaded into every program of a job.

PRODUCTS += lib/profd/libprofd_preload.so
PRELOAD_OBJECTS := $(call objects,objects,$(wildcard client/collectors/preload/*.c))

# A sanitizer's runtime cannot be brought into a plain program. So in a checked build the collector
# is plain, and tracks only the programs that link libprofd themselves.
$(PRELOAD_OBJECTS) $(BUILD)/lib/profd/libprofd_preload.so: private SANITIZERS := \
	$(if $(SANITIZE),-DHAS_SANITIZED_LIBPROFD)
PRELOAD_LIBPROFD := -L$(BUILD)/lib -Wl,--no-as-needed -lprofd '-Wl,-rpath,$$ORIGIN/..'

# With its own copy of the unwinder it loads no library in the middle of the job, as backtrace does.
$(BUILD)/lib/profd/libprofd_preload.so: $(PRELOAD_OBJECTS) $(BUILD)/lib/libprofd.so
	@mkdir -p $(@D)
	@echo "  LD  $@"
	@$(LINK) -shared -static-libgcc -Wl,-z,nodelete,-z,defs,--exclude-libs,ALL $(filter %.o,$^) \
		-ldl $(if $(SANITIZE),,$(PRELOAD_LIBPROFD)) -o $@
