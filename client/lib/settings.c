#include "client/lib/settings.h"

#include "client/lib/isolation.h"
#include "client/stacks/sample_rate.h"
#include "common/locations.h"
#include "common/units.h"

#include <strings.h>
#include <unistd.h>

struct settings settings;

static bool read_switch(const char *name)
{
    static const char *const off[] = {"0", "false", "no", "off"};
    const char *value = environment_value(name);
    for (size_t index = 0; value && index < COUNT_OF(off); index++) {
        if (strcasecmp(value, off[index]) == 0)
            return false;
    }
    return value != NULL;
}

static size_t read_size(const char *name, size_t usual, size_t least, size_t most)
{
    const char *value = environment_value(name);
    int64_t size = (int64_t)usual;
    if (value && parse_size(value, &size) < 0)
        debug_log("%s=%s is not a size such as 4M; using the default", name, value);
    return CLAMP((size_t)size, least, most) / REGION_ALIGNMENT * REGION_ALIGNMENT;
}

static enum gpu_setting read_gpu_setting(void)
{
    const char *value = environment_value("PROFD_GPU");
    if (!value)
        return GPU_SETTING_BY_SESSIONS;
    if (!read_switch("PROFD_GPU"))
        return GPU_SETTING_OFF;
    if (strcasecmp(value, "device") == 0)
        return GPU_SETTING_DEVICE;
    if (strcasecmp(value, "full") == 0)
        return GPU_SETTING_FULL;
    debug_log("PROFD_GPU=%s is not off, device or full; leaving it to the sessions", value);
    return GPU_SETTING_BY_SESSIONS;
}

static int64_t read_sample_period(void)
{
    const char *value = environment_value("PROFD_SAMPLE_RATE");
    int64_t period = DEFAULT_SAMPLE_PERIOD;
    if (value && sample_rate_parse(value, &period) < 0)
        debug_log("PROFD_SAMPLE_RATE=%s is not " SAMPLE_RATE_FORMS "; using the default", value);
    return period;
}

/* The program may change its folder before a daemon appears. */
static void read_named_socket(struct buffer *path)
{
    const char *named = environment_value("PROFD_SOCKET");
    if (!named)
        return;
    AUTO_FREE char *folder = named[0] == '/' ? NULL : getcwd(NULL, 0);
    struct sockaddr_un address;
    if (folder && strlen(folder) + 1 + strlen(named) < sizeof address.sun_path)
        buffer_printf(path, "%s/", folder);
    buffer_append_string(path, named);
}

void settings_read(void)
{
    settings.disabled = read_switch("PROFD_DISABLE");
    settings.block = read_switch("PROFD_BLOCK");
    settings.debug = read_switch("PROFD_DEBUG");
    settings.gpu = read_gpu_setting();
    settings.slot_size =
        read_size("PROFD_RING_SIZE", MIB, REGION_MIN_SLOT_SIZE, REGION_MAX_SLOT_SIZE);
    settings.queue_size =
        read_size("PROFD_QUEUE_SIZE", 16 * MIB, REGION_MIN_QUEUE_SIZE, REGION_MAX_QUEUE_SIZE);
    settings.sample_period = read_sample_period();
    buffer_clear(&settings.named_socket);
    buffer_clear(&settings.user_socket);
    read_named_socket(&settings.named_socket);
    location_user_socket(&settings.user_socket);
}
