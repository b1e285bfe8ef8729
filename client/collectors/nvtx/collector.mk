# The NVTX collector.

ifneq ($(call has_header,nvtx3/nvToolsExt.h),)
PRODUCTS += lib/profd/libprofd_nvtx.so
else
MISSING_PARTS += $(call without,the NVTX collector,nvtx3/nvToolsExt.h,nvidia-nvtx);
endif

$(BUILD)/lib/profd/libprofd_nvtx.so: $(call collector_inputs,nvtx)
	$(call LINK_COLLECTOR)
