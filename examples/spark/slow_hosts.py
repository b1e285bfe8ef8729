"""Rank the slow hosts and the slow steps in a folder from `python -m profd.parquet`.

    spark-submit slow_hosts.py fleet/

In synchronous training every rank's step is as long as the slowest's, so steps cannot tell hosts
apart. Collectives can: the ranks leave one together, so the rank that spent least time in it came
last, by the difference. That compares only durations, and needs no agreement between clocks.
"""

import argparse
import json

from pyspark.sql import SparkSession

VIEWS = {
    # A host is as late as its last rank. A restart counts its collectives from 1 again. With NCCL
    # the part that waits is the kernel.
    "arrivals": """
        SELECT job, attempt, work.host, step,
               max(dur) OVER (PARTITION BY job, attempt, group_name, seq, part) - dur AS late
        FROM collectives AS work JOIN processes USING (process_id)
        WHERE open = 0 AND waits_for_all = 1 AND seq IS NOT NULL
    """,
    # A step's collectives overlap, and each shows the same delay, so they are not added up.
    "step_arrivals": """
        SELECT job, attempt, host, step, max(late) AS late FROM arrivals GROUP BY 1, 2, 3, 4
    """,
    "step_times": """
        SELECT processes.job, attempt, steps.host, step, max(dur) AS dur
        FROM steps JOIN processes USING (process_id) WHERE open = 0 GROUP BY 1, 2, 3, 4
    """,
    # In a step without collectives nobody waits, and the slow host's is simply longer.
    "host_steps": """
        SELECT t.*, coalesce(late, dur - min(dur) OVER (PARTITION BY t.job, t.attempt, t.step)) late
        FROM step_times AS t LEFT JOIN step_arrivals AS a
        ON t.job <=> a.job AND t.attempt <=> a.attempt AND t.host <=> a.host AND t.step = a.step
    """,
}

REPORTS = {
    "hosts": """
        SELECT job, host, count(*) AS steps,
               round(median(late) / 1e6, 3) AS median_late_ms,
               round(avg(late) / 1e6, 3) AS mean_late_ms,
               round(avg(dur) / 1e6, 3) AS mean_step_ms
        FROM host_steps GROUP BY job, host ORDER BY avg(late) DESC, job, host
    """,
    "steps": """
        SELECT job, attempt, step, round(dur / 1e6, 3) AS ms,
               round(try_divide(dur, median(dur) OVER (PARTITION BY job)), 2) AS times_median,
               last_host, round(late / 1e6, 3) AS late_ms
        FROM (
            SELECT job, attempt, step, max(dur) AS dur, max(late) AS late,
                   max_by(host, late) AS last_host
            FROM host_steps GROUP BY job, attempt, step
        )
        ORDER BY times_median DESC, dur DESC
    """,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank slow hosts and slow steps.")
    parser.add_argument("folder", help="what python -m profd.parquet wrote")
    parser.add_argument("--limit", type=int, default=20, help="rows of each ranking")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()

    spark = SparkSession.builder.appName("profd slow hosts").getOrCreate()
    for table in ("collectives", "steps", "processes"):
        spark.read.parquet(f"{options.folder}/{table}").createOrReplaceTempView(table)
    for name, query in VIEWS.items():
        spark.sql(query).createOrReplaceTempView(name)
    spark.catalog.cacheTable("host_steps")

    reports = {name: spark.sql(query).limit(options.limit) for name, query in REPORTS.items()}
    if options.json:
        rows = {name: [row.asDict() for row in each.collect()] for name, each in reports.items()}
        print(json.dumps(rows))
    else:
        for name, report in reports.items():
            print(f"Slow {name}")
            report.show(options.limit, truncate=False)
    spark.stop()


if __name__ == "__main__":
    main()
