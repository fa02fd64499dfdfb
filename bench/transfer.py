"""Times import and export beside mysqldump, LOAD DATA and the restoring of a dump.

It makes and drops the database kerf_bench, and switches `local_infile`, on the throwaway server
that `tests/with-mysql` names.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HOST, PORT, USER, PASSWORD = (
    os.environ[f"MYSQL_{name}"] for name in ("HOST", "PORT", "USER", "PASSWORD")
)
LOGIN = f"--no-defaults -h{HOST} -P{PORT} -u{USER}"
CONNECT = f"--connect mysql://{USER}@{HOST}:{PORT}/kerf_bench"
COLUMNS = """id BIGINT PRIMARY KEY, customer INT, price DECIMAL(12,2), at DATETIME,
    code CHAR(32), name VARCHAR(64), note VARCHAR(200)"""
CELLS = """n, CRC32(n) % 1000000, CRC32(-n) % 100000 / 100, '2025-01-01' + INTERVAL n SECOND,
    MD5(n), SHA2(n, 256), LEFT(SHA2(n, 512), 100 + n % 20)"""


def shell(command: str) -> tuple[float, float]:
    """Returns its seconds and its peak memory in MB."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(["bash", "-c", command]).pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def mysql(statements: str) -> str:
    return subprocess.check_output(["mysql", *LOGIN.split(), "-N", "-e", statements], text=True)


def fill(rows: int) -> None:
    digits = " UNION ".join(f"SELECT {digit} d" for digit in range(10))
    places = range(len(str(rows - 1)))
    number = "+".join(f"d{place}.d * {10**place}" for place in places)
    tables = ", ".join(f"({digits}) d{place}" for place in places)
    mysql(f"""DROP DATABASE IF EXISTS kerf_bench; CREATE DATABASE kerf_bench; USE kerf_bench;
        CREATE TABLE t ({COLUMNS}); CREATE TABLE back LIKE t; INSERT INTO t SELECT {CELLS}
        FROM (SELECT {number} n FROM {tables}) numbers WHERE n < {rows} ORDER BY n; ANALYZE TABLE t""")


def compare(
    rounds: int, before: Callable[[], object], after: Callable[[], object], **commands: str
) -> None:
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            before()
            runs[name].append(shell(command))
            after()
    for name, results in runs.items():
        seconds, memory = zip(*results, strict=True)
        print(f"{name}: {statistics.median(seconds):.3f} s, {max(memory):.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kerf", type=Path, help="a release build")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    arguments = parser.parse_args()
    kerf, rounds = arguments.kerf.resolve(), arguments.rounds
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        os.environ.update(KERF_HOME=work, KERF_CLUSTER="", MYSQL_PWD=PASSWORD)
        fill(arguments.rows)
        checksum = mysql("CHECKSUM TABLE kerf_bench.t").split()[1]

        def check() -> None:
            if mysql("CHECKSUM TABLE kerf_bench.back").split()[1] != checksum:
                raise SystemExit("the rows came back changed")

        importing = f"{kerf} import {CONNECT} --table t --target-dir /t --delete-target-dir"
        exporting = f"{kerf} export {CONNECT} --table back --export-dir /t"
        load = "LOAD DATA LOCAL INFILE 'rows' INTO TABLE back FIELDS TERMINATED BY ','"
        client = f"mysql {LOGIN} --local-infile kerf_bench"
        dump = {"mysqldump": f"mysqldump {LOGIN} --no-create-info kerf_bench t > dump"}
        peers = {
            "ON": {"load_data": f'{client} -e "{load}"'},
            "OFF": {"restore": f"{client} < restore"},
        }
        try:
            shell(f"{kerf} local start")
            compare(
                rounds, os.sync, os.sync, kerf_import=importing, **({} if arguments.alone else dump)
            )
            if not arguments.alone:
                shell(f"{kerf} fs -cat '/t/part*' > rows; sed 's/`t`/`back`/' dump > restore")
            for state in ["ON"] if arguments.alone else peers:
                mysql(f"SET GLOBAL local_infile = {state}")
                print(f"local_infile {state}")
                others = {} if arguments.alone else peers[state]
                compare(
                    rounds,
                    lambda: mysql("TRUNCATE kerf_bench.back"),
                    check,
                    kerf_export=exporting,
                    **others,
                )
        finally:
            shell(f"{kerf} local stop")
            mysql("DROP DATABASE kerf_bench")


if __name__ == "__main__":
    main()
