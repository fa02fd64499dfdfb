"""Times the totals by status on other forms of a click log, in kerf and in its peers.

It writes the log beside itself in Apache's combined format, as JSON lines, and with gzip.
"""

import argparse
import gzip
import shutil
from functools import partial
from pathlib import Path

from race import COLUMNS, QUERIES, Engine, clickhouse, kerf, quoted, race, report

REGEX = r'(\S+) (\S+) (\S+) \[([^\]]*)\] "([^"]*)" (\d{3}) (\d+) "([^"]*)" "([^"]*)"'
GROUPS = dict.fromkeys(["ip", "ident", "visitor", "ts", "request"], "TEXT") | {
    "status": "INT",
    "bytes": "BIGINT",
    "referer": "TEXT",
    "agent": "TEXT",
}
PLAIN = "delim='\t', quote='', escape='', header=false, auto_detect=false"


def declared(columns: dict[str, str]) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in columns.items())


def duck(source: str, sql: str) -> str:
    import duckdb

    rows = duckdb.sql(sql.replace("FROM log", f"FROM {source}")).fetchall()
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def write_forms(log: Path) -> tuple[Path, Path, Path]:
    import duckdb

    combined, lines, packed = (Path(f"{log}.{form}") for form in ("combined", "json", "gz"))
    rows = f"read_csv({quoted(log)}, {PLAIN}, columns={COLUMNS})"
    entry = """printf('%s - %s [%s +0000] "%s %s HTTP/1.1" %d %d "%s" "%s"', ip, visitor, ts, verb, url, status, bytes, referer, agent)"""
    if not packed.exists():
        duckdb.sql(
            f"COPY (SELECT {entry} FROM {rows}) TO {quoted(combined)} (FORMAT csv, DELIM '\t', QUOTE '', HEADER false)"
        )
        duckdb.sql(f"COPY (FROM {rows}) TO {quoted(lines)} (FORMAT json)")
        with log.open("rb") as plain, gzip.open(packed, "wb", compresslevel=3) as out:
            shutil.copyfileobj(plain, out)
    return combined, lines, packed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kerf", type=Path, help="a release build")
    parser.add_argument("log", type=Path, help="from `kerf demo --save-log`")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    log, escaped = arguments.log.resolve(), REGEX.replace("\\", "\\\\")
    combined, lines, packed = write_forms(log)
    groups = f"regexp_extract(line, '^{REGEX}$', {list(GROUPS)})"
    forms = {
        "regex": (
            combined,
            GROUPS,
            f"SERDE 'RegexSerDe' WITH SERDEPROPERTIES ('input.regex'='{escaped}')",
            f"(SELECT g.status::INT status, g.bytes::BIGINT bytes FROM (SELECT {groups} g FROM read_csv({quoted(combined)}, {PLAIN}, columns={{'line': 'TEXT'}})))",
            f"(FROM file({quoted(combined)}, Regexp, '{declared(GROUPS)}') SELECT status, bytes SETTINGS format_regexp='{escaped}')",
        ),
        "json": (
            lines,
            COLUMNS,
            "SERDE 'JsonSerDe'",
            f"read_json({quoted(lines)}, format='newline_delimited', columns={COLUMNS})",
            f"file({quoted(lines)}, JSONEachRow, 'status INT, bytes BIGINT')",
        ),
        "gzip": (
            packed,
            COLUMNS,
            r"DELIMITED FIELDS TERMINATED BY '\t'",
            f"read_csv({quoted(packed)}, {PLAIN}, columns={COLUMNS})",
            f"file({quoted(packed)}, TSVRaw, '{declared(COLUMNS)}')",
        ),
    }
    truth = Path(f"{log}.truth/status.tsv").read_text()
    for name, (path, columns, row_format, for_duck, for_clickhouse) in forms.items():
        table = f"CREATE TABLE log ({declared(columns).replace('TEXT', 'STRING')}) ROW FORMAT {row_format}"
        with kerf(
            arguments.kerf.resolve(),
            log,
            f"{table}; LOAD DATA LOCAL INPATH {quoted(path)} INTO TABLE log",
        ) as ours:
            engines: dict[str, Engine] = {
                "kerf": ours,
                "duckdb": partial(duck, for_duck),
                "clickhouse": partial(clickhouse, for_clickhouse),
            }
            report(name, race(engines, QUERIES["status"], truth, arguments.rounds))


if __name__ == "__main__":
    main()
