# The daemon's GPU counters. NVML itself is loaded at run time.

ifeq ($(call has_header,nvml.h),)
MISSING_PARTS += $(call without,GPU counters,nvml.h,nvidia-nvml-dev);
endif

$(BUILD)/bin/profd: private CORE_LIBRARIES += -ldl
