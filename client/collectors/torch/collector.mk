# The PyTorch collector. It needs none of PyTorch's headers, and serves every version.

PRODUCTS += lib/profd/libprofd_torch.so

# What PyTorch's allocator throws passes through the collector.
$(call objects,objects,client/collectors/torch/cpu_memory.c): private COMPILE += -fexceptions
$(call objects,objects,$(wildcard client/collectors/torch/*.c)): private COMPILE += -fno-plt

$(BUILD)/lib/profd/libprofd_torch.so: $(call collector_inputs,torch)
	$(call LINK_COLLECTOR,-ldl)
