# The daemon's GPU counters. NVML itself is loaded at run time.

ifeq ($(call has_header,nvml.h),)
MISSING_PARTS += $(call without,GPU counters,nvml.h,nvidia-nvml-dev);
endif

# The compiler lists no system header, and this one may turn up after the first build.
$(BUILD)/objects/daemon/host/nvml_library.o: $(call has_header,nvml.h)

$(BUILD)/bin/profd: private CORE_LIBRARIES += -ldl
