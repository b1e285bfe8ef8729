#include "tests/support/users.h"

#include <grp.h>
#include <sys/prctl.h>
#include <sys/stat.h>

static const char *top;
static gid_t group;

const char *home_of(enum user user)
{
    return format("%s/home-%d", top, user);
}

const char *copied(const char *relative)
{
    return format("%s/copy/%s", top, relative);
}

static void make_folder_for(enum user user, const char *path)
{
    cr_assert(mkdir(path, 0700) == 0 && chown(path, user, user) == 0);
}

void users_prepare(void)
{
    const struct group *entry = getgrnam("nogroup");
    if (geteuid() != 0 || !entry ||
        run(WORDS("setpriv", format("--reuid=%d", ALICE), "true")).status != 0)
        SKIP_TEST("it needs root, setpriv and the group nogroup");
    REQUIRE(entry);
    group = entry->gr_gid;
    top = format("%s", getenv("HOME"));
    umask(022);
    cr_assert_eq(chmod(top, 01777), 0);
    run_ok(WORDS("install", "-D", "-t", "copy/bin", built("bin/profd"), built("bin/profctl"),
                 PROGRAM("trainee")));
    run_ok(WORDS("install", "-D", "-t", "copy/lib", built("lib/libprofd.so.1")));
    for (enum user user = SERVICE_USER; user <= SUPPLEMENTARY_MEMBER; user++)
        make_folder_for(user, home_of(user));
}

const char *const *as_user(enum user user, const char *const *words)
{
    static const char *all[64];
    bool is_primary = user == SERVICE_USER || user == PRIMARY_MEMBER;
    const char *home = home_of(user);
    const char *const *wrapper = WORDS(
        "setpriv", format("--reuid=%d", user), format("--regid=%u", is_primary ? group : user),
        format("--groups=%u", user == SUPPLEMENTARY_MEMBER ? group : user), "--pdeathsig=KILL",
        "env", "-C", home, "-u", "XDG_STATE_HOME", format("HOME=%s", home),
        format("XDG_RUNTIME_DIR=%s", home), format("TMPDIR=%s", home));
    size_t count = 0;
    while (*wrapper)
        all[count++] = *wrapper++;
    while (*words && count < COUNT_OF(all) - 1)
        all[count++] = *words++;
    all[count] = NULL;
    return all;
}

void shared_daemon_restart(void)
{
    daemon_process = process_start(as_user(
        SERVICE_USER, WORDS(copied("bin/profd"), "--system", "--socket", getenv("PROFD_SOCKET"),
                            "--dir", "../sessions", "--config", "../profd.conf")));
    wait_until(strstr(daemon_log(), "listening on"));
}

void shared_daemon_start(const char *config)
{
    users_prepare();
    make_folder_for(SERVICE_USER, "sessions");
    config_write(config);
    shared_daemon_restart();
}

struct process trainee_start_as(enum user user, const char *word)
{
    const char *program = format("%s/%s/bin/%s", top, word, word);
    run_ok(WORDS("install", "-D", copied("bin/trainee"), program));
    run_ok(WORDS("cp", "-r", copied("lib"), word));
    return trainee_start_with(as_user(
        user, WORDS(format("PROFD_JOB=%s", word), format("NCCL_NOTE=%s", word), program, word)));
}

void unprivileged_begin(enum user user)
{
    cr_assert(setgroups(0, NULL) == 0 && setegid(user) == 0 && seteuid(user) == 0);
}

void unprivileged_end(void)
{
    cr_assert(seteuid(0) == 0 && setegid(0) == 0);
    prctl(PR_SET_DUMPABLE, 1);
}

static void assert_file_lacks(const char *path, const char *word)
{
    size_t size = 0;
    const char *bytes = read_file(path, &size);
    const char *found = memmem(bytes, size, word, strlen(word));
    cr_assert(!found, "%s has: %.200s", path, found);
}

void assert_nothing_of(enum user user, const char *word, const char *path)
{
    assert_file_lacks(path, word);
    profctl("export", path, "--format", "sqlite", "-o", "decoded.db");
    assert_file_lacks("decoded.db", word);
    assert_file_lacks("decoded.db", "profd.host");
    assert_query_in(path, format("SELECT count(*) FROM processes WHERE uid = %d", user), "0");
    static const char *const tables[] = {"threads",     "modules",       "steps",
                                         "errors",      "name_stats",    "chunks",
                                         "open_chunks", "counter_marks", "counter_openings",
                                         "live_blocks", "sources",       "losses"};
    for (size_t index = 0; index < COUNT_OF(tables); index++)
        assert_query_in(path,
                        format("SELECT count(*) FROM main.%s WHERE process_id IS NOT NULL"
                               " AND process_id NOT IN (SELECT process_id FROM processes)",
                               tables[index]),
                        "0");
}
