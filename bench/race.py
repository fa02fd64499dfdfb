"""Times the queries in queries.sql in kerf, and in its peers or on a replicated cluster.

The engines take turns, and every answer is checked against LOG.truth/. A peer reads the log in
place and is timed inside a warm process. kerf reads its stored copy and is timed as a command.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

Engine = Callable[[str], str]

COLUMNS = {
    "ip": "TEXT", "ts": "TEXT", "verb": "TEXT", "url": "TEXT", "status": "INT", "bytes": "BIGINT",
    "referer": "TEXT", "visitor": "TEXT", "agent": "TEXT", "took": "DOUBLE", "msec": "DOUBLE",
}  # fmt: skip
SCRIPT = Path(__file__).with_name("queries.sql").read_text()
DDL, *NAMED = re.split(r"^-- (\w+)\n", SCRIPT, flags=re.MULTILINE)
QUERIES = {name: sql.strip().rstrip(";") for name, sql in zip(NAMED[::2], NAMED[1::2], strict=True)}


def quoted(log: Path) -> str:
    return "'" + str(log).replace("'", "''") + "'"


def duck(log: Path, sql: str) -> str:
    import duckdb

    options = f"delim='\t', quote='', escape='', header=false, auto_detect=false, columns={COLUMNS}"
    rows = duckdb.sql(sql.replace("FROM log", f"FROM read_csv({quoted(log)}, {options})"))
    return "".join("\t".join(map(str, row)) + "\n" for row in rows.fetchall())


def clickhouse(source: str, sql: str) -> str:
    import chdb

    return str(chdb.query(sql.replace("FROM log", f"FROM {source}"), "TSV"))


def peers(log: Path, query: str) -> dict[str, Engine]:
    """Each with the fastest spelling known."""
    schema = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    engines: dict[str, Engine] = {
        "duckdb": partial(duck, log),
        "clickhouse": partial(clickhouse, f"file({quoted(log)}, TSVRaw, '{schema}')"),
    }
    if query == "top20":
        lines = f"file({quoted(log)}, LineAsString) WHERE line LIKE '%?id=%'"
        urls = f"(SELECT splitByChar('\\t', line)[4] AS url FROM {lines})"
        engines["clickhouse-lines"] = partial(clickhouse, urls)
    return engines


@contextmanager
def kerf(binary: Path, beside: Path, setup: str, *counts: str) -> Iterator[Engine]:
    """A cluster of its own, on the same disk as a file, that has run the statements of `setup`."""
    with tempfile.TemporaryDirectory(dir=beside.parent) as home:
        environment = {**os.environ, "KERF_HOME": home, "KERF_CLUSTER": ""}

        def run(*arguments: str) -> str:
            return subprocess.check_output([binary, *arguments], env=environment, text=True)

        try:
            run("local", "start", *counts)
            run("sql", "-S", "-e", setup)
            yield partial(run, "sql", "-S", "-e")
        finally:
            run("local", "stop")


def race(engines: dict[str, Engine], sql: str, truth: str, rounds: int) -> dict[str, float]:
    """Returns each engine's median time."""
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(rounds):
        for name, engine in engines.items():
            start = time.perf_counter()
            answer = engine(sql)
            seconds[name].append(time.perf_counter() - start)
            if answer != truth:
                sys.exit(f"wrong answer from {name} to {sql}")
    return {name: statistics.median(times) for name, times in seconds.items()}


def report(name: str, medians: dict[str, float]) -> None:
    times = "  ".join(f"{engine} {median:.2f} s" for engine, median in medians.items())
    best_other = min(median for engine, median in medians.items() if engine != "kerf")
    print(f"{name}: {times}  ratio {best_other / medians['kerf']:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kerf", type=Path, help="a release build")
    parser.add_argument("log", type=Path, help="from `kerf demo --save-log`")
    parser.add_argument("--replicated", action="store_true", help="3 + 3 nodes against one")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    binary, log = arguments.kerf.resolve(), arguments.log.resolve()

    setup = f"{DDL.replace('${log}', '/log')} LOAD DATA LOCAL INPATH {quoted(log)} INTO TABLE log"
    with ExitStack() as clusters:
        ours = {"kerf": clusters.enter_context(kerf(binary, log, setup))}
        if arguments.replicated:
            counts = ["--namenodes", "3", "--datanodes", "3"]
            ours["kerf-3+3"] = clusters.enter_context(kerf(binary, log, setup, *counts))
        for query, sql in QUERIES.items():
            engines = ours if arguments.replicated else ours | peers(log, query)
            truth = Path(f"{log}.truth/{query}.tsv").read_text()
            report(query, race(engines, sql, truth, arguments.rounds))


if __name__ == "__main__":
    main()
