#include "daemon/host/kept_files.h"
#include "tests/support/sandbox.h"

#include <dirent.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

FOLDER_SUITE(kept_files);

static int open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static const char *read_now(const char *path)
{
    AUTO_BUFFER contents = {0};
    return format("%s", kept_file_read(&contents, KIB, "%s", path));
}

static const char *read_in_a_round(const char *path)
{
    kept_files_begin_round();
    const char *contents = read_now(path);
    kept_files_end_round(true);
    return contents;
}

Test(kept_files, a_file_is_read_once_in_a_round_and_anew_in_the_next)
{
    int before = open_descriptors();
    for (int round = 0; round < 8; round++) {
        prctl(PR_SET_NAME, format("round %d", round));
        kept_files_begin_round();
        cr_assert_str_eq(read_now("/proc/thread-self/comm"), format("round %d\n", round));
        prctl(PR_SET_NAME, "later");
        cr_assert_str_eq(read_now("/proc/thread-self/comm"), format("round %d\n", round));
        kept_files_end_round(true);
        cr_assert_str_eq(read_now("/proc/thread-self/comm"), "later\n");
    }
    cr_assert_eq(open_descriptors(), before + 1);
    read_in_a_round("/proc/uptime");
    cr_assert_eq(open_descriptors(), before);
    kept_files_close_all();
}

Test(kept_files, a_file_that_is_replaced_is_followed)
{
    for (int round = 0; round < 8; round++) {
        write_file("new", format("%d", round), 1);
        cr_assert_eq(rename("new", "limit"), 0);
        cr_assert_str_eq(read_in_a_round("limit"), format("%d", round));
    }
    kept_files_close_all();
}

Test(kept_files, a_process_that_is_gone_has_nothing_left)
{
    int before = open_descriptors();
    pid_t child = fork();
    if (child == 0)
        _exit(pause());
    const char *path = format("/proc/%d/stat", child);
    for (int round = 0; round < 8; round++)
        cr_expect_eq(strtol(read_in_a_round(path), NULL, 10), child);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    cr_assert_str_eq(read_in_a_round(path), "");
    cr_assert_eq(open_descriptors(), before);
    kept_files_close_all();
}
