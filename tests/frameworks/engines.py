"""Usage: engines.py duckdb|spark FOLDER QUERIES_AS_JSON [SPARK_JOB]. It prints lines of JSON."""

import json
import runpy
import sys
import time
from pathlib import Path

engine, folder, queries = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
tables = [path for path in folder.glob("[!_]*") if any(path.name in sql for sql in queries)]

if engine == "duckdb":
    import duckdb

    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table in tables:
        db.execute(f"CREATE VIEW {table.name} AS FROM read_parquet('{table}/*/*.parquet')")
    print(json.dumps([db.execute(sql).fetchall() for sql in queries]))
else:
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.getOrCreate()
    store = spark.sparkContext._jsc.sc().statusStore()

    def tasks_by_executor():
        listed = store.executorList(True)
        executors = (listed.apply(index) for index in range(listed.size()))
        return [each.completedTasks() for each in executors if each.id() != "driver"]

    deadline = time.monotonic() + 120
    while len(tasks_by_executor()) < 2:
        assert time.monotonic() < deadline, "the executors did not start"
        time.sleep(0.05)
    for table in tables:
        spark.read.parquet(str(table)).createOrReplaceTempView(table.name)
    print(json.dumps([spark.sql(sql).collect() for sql in queries]))
    print(json.dumps(tasks_by_executor()))
    sys.argv = [sys.argv[4], str(folder), "--json"]
    runpy.run_path(sys.argv[0], run_name="__main__")
