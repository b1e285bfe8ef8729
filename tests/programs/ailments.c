/* What only a real process can do: `ailments die`, or `ailments load WORD...`, which loads each
 * word as a library, or renames a file if the word is FROM=TO. */
#include <dlfcn.h>
#include <profd.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int load(char **words)
{
    PROFD_SCOPE("test", "load");
    for (; *words; words++) {
        char *equals = strchr(*words, '=');
        if (equals)
            *equals = '\0';
        if (equals ? rename(*words, equals + 1) != 0 : !dlopen(*words, RTLD_NOW))
            return 1;
        profd_flush(60000);
    }
    /* A file's times come from a coarse clock, and a later change must not seem to be ours. */
    usleep(50000);
    return 0;
}

int main(int count, char **words)
{
    if (count > 1 && strcmp(words[1], "load") == 0)
        return load(words + 2);
    profd_step(7);
    PROFD_BEGIN("test", "epoch");
    PROFD_BEGIN("test", "backward");
    profd_flush(60000);
    return raise(SIGKILL);
}
