ifneq ($(call has_header,cupti_activity.h),)
PRODUCTS += lib/profd/libprofd_cupti.so
else
MISSING_PARTS += $(call without,the CUPTI collector,cupti_activity.h,nvidia-cuda-cupti);
endif

$(BUILD)/lib/profd/libprofd_cupti.so: $(call collector_inputs,cupti)
	$(call LINK_COLLECTOR,-ldl)
