/* A shared object with its own copy of NVTX. It leaves a range open for its host to pop. */
#include <nvtx3/nvToolsExt.h>

int plugin_push(void);

int plugin_push(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("shared");
    nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = sizeof event};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringA(domain, "in plugin");
    int level = nvtxDomainRangePushEx(domain, &event);
    nvtxDomainDestroy(domain);
    return level;
}
