/* `op_stats` is exact at every commit, though a running process's sums wait in a row of their own.
 */
#include "tests/support/sandbox.h"

DAEMON_SUITE(statistics);

#define TEN_NAMES "span a; span b; span c; span d; span e; span f; span g; span h; span i; span j"

static void assert_sums(const char *expected)
{
    const char *sql = "SELECT count(*), sum(count), min(count) FROM op_stats";
    cr_assert_str_eq(run_ok(WORDS("sqlite3", "-csv", "sessions/s.db", sql)).output, expected);
}

Test(statistics, waiting_sums_are_seen_by_stock_sqlite_and_survive_the_daemon)
{
    profctl("start", "s");
    struct process puppet = puppet_start();
    cr_assert_eq(puppet_do(&puppet, TEN_NAMES "; flush 60000"), 0);
    assert_sums("10,10,1\n");
    daemon_kill();
    daemon_start();
    wait_until(puppet_do(&puppet, "flush 1000") == 0);
    cr_assert_eq(puppet_do(&puppet, TEN_NAMES "; flush 60000"), 0);
    assert_sums("10,20,2\n");
    assert_contains(profctl("show", "s", "--format", "json").output, "\"spans\":20");
    puppet_finish(&puppet);
    profctl("stop");
    assert_sums("10,20,2\n");
    assert_query("SELECT count(*) FROM waiting_stats", "0");
    assert_query("SELECT sum(total) = (SELECT sum(dur) FROM spans) FROM op_stats", "1");
}
