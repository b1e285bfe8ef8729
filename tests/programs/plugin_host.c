/* Loads, calls and unloads each plug-in twice, on a thread that then ends. At last it waits for the
 * end of its input, while whatever the plug-ins started runs on. */
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void *use_plugin(void *path)
{
    void *plugin = dlopen(path, RTLD_NOW);
    int (*work)(const char *) = plugin ? (int (*)(const char *))dlsym(plugin, "plugin_work") : NULL;
    if (!work || work(strrchr(path, '/') + 1) != 0 || dlclose(plugin) != 0)
        errx(1, "cannot use %s: %s", (char *)path, dlerror());
    return NULL;
}

int main(int count, char **arguments)
{
    for (int turn = 0; turn < 2 * (count - 1); turn++) {
        pthread_t thread;
        pthread_create(&thread, NULL, use_plugin, arguments[1 + turn / 2]);
        pthread_join(thread, NULL);
    }
    puts("unloaded");
    fflush(stdout);
    return getchar() != EOF;
}
