#include "common/temporary_file.h"

#include "common/locations.h"

#include <fcntl.h>
#include <unistd.h>

const char *temporary_folder(void)
{
    const char *chosen = environment_value("TMPDIR");
    if (chosen)
        return chosen;
    return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

int temporary_file_open(const char *folder)
{
    int file = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (file >= 0)
        return file;
    /* On a file system that lacks such files, it has a name for a moment. */
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s/.profctl-XXXXXX", folder);
    file = buffer_string(&path)[0] ? mkostemp(path.data, O_CLOEXEC) : -1;
    if (file >= 0)
        unlink(path.data);
    return file;
}
