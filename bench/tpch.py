"""Times the 22 queries of TPC-H in kerf, on one node and on three, and in Spark.

The directory holds TABLE.parquet for each table, and 1.sql to 22.sql. DuckDB gives the answers.
Spark is timed inside a warm process, and kerf as a command.
"""

import argparse
import math
import re
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from race import Engine, kerf, quoted, report


def lines(rows: Iterable[Iterable[object]]) -> str:
    return "".join(
        "\t".join("NULL" if cell is None else str(cell) for cell in row) + "\n" for row in rows
    )


def agree(answer: str, truth: str) -> bool:
    """Engines round a quotient of decimals at different places."""

    def same(one: str, other: str) -> bool:
        are_numbers = all(re.fullmatch(r"-?\d+\.\d+", cell) for cell in (one, other))
        return one == other or (
            are_numbers and math.isclose(float(one), float(other), abs_tol=1e-6)
        )

    cells = [re.split("[\t\n]", text) for text in (answer, truth)]
    return len(cells[0]) == len(cells[1]) and all(map(same, *cells))


def main() -> None:
    import duckdb
    from pyspark.sql import SparkSession

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kerf", type=Path, help="a release build")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=2, help="the last one counts")
    arguments = parser.parse_args()
    directory, setup = arguments.directory.resolve(), ""
    settings = {
        "spark.driver.memory": "4g",
        "spark.sql.shuffle.partitions": "4",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    for path in directory.glob("*.parquet"):
        spark.read.parquet(str(path)).createTempView(path.stem)
        duckdb.sql(f"CREATE VIEW {path.stem} AS FROM {quoted(path)}")
        columns = ", ".join(
            f"{name} {kind.replace('VARCHAR', 'STRING')}"
            for name, kind, *_ in duckdb.sql(f"DESCRIBE {path.stem}").fetchall()
        )
        setup += f"CREATE TABLE {path.stem} ({columns}) STORED AS PARQUET; LOAD DATA LOCAL INPATH {quoted(path)} INTO TABLE {path.stem};"

    with ExitStack() as clusters:
        binary = arguments.kerf.resolve()
        engines: dict[str, Engine] = {
            "kerf": clusters.enter_context(kerf(binary, directory, setup)),
            "kerf-3": clusters.enter_context(kerf(binary, directory, setup, "--datanodes", "3")),
            "spark": lambda sql: lines(spark.sql(sql).collect()),
        }
        totals = dict.fromkeys(engines, 0.0)
        for number in range(1, 23):
            sql = (directory / f"{number}.sql").read_text().strip().rstrip(";")
            truth, seconds = lines(duckdb.sql(sql).fetchall()), {}
            for name, engine in list(engines.items()) * arguments.rounds:
                start = time.perf_counter()
                answer = engine(sql)
                seconds[name] = time.perf_counter() - start
                if not agree(answer, truth):
                    sys.exit(
                        f"wrong answer from {name} to query {number}:\n{answer[:300]}\n{truth[:300]}"
                    )
            totals = {name: total + seconds[name] for name, total in totals.items()}
            print(
                number,
                *(f"{name} {taken:.2f} s" for name, taken in seconds.items()),
                sep="  ",
                flush=True,
            )
        for name in ("kerf", "kerf-3"):
            report(name, {"kerf": totals[name], "spark": totals["spark"]})


if __name__ == "__main__":
    main()
