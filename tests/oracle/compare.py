#!/usr/bin/env python3
"""Runs random queries over a random table through kerf and through Hive, and compares them.

Each program is given as a command that takes Hive's `-S -f FILE`. A query that Hive refuses is
no case. The forms in which docs/sql.md departs from Hive on purpose are not generated.
"""

import argparse
import math
import random
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

ROWS = 12
WORDS = [
    "",
    " ",
    "a",
    "ab",
    "a,b,,c",
    " pad ",
    "Hello World",
    "日志x",
    "é",
    "7",
    "-12",
    "3.50",
    "1e2",
    "x_y%",
    "k=1&j=2",
    "2015-05-17",
    "2016-02-29 23:59:07",
    "http://u@h.example:80/p/q?id=7&x=#r",
    '{"a":[1,{"b":2.50}],"s":"t"}',
]
PATTERNS = [r"\\d+", "[a-z]", r"\\s*,\\s*", "^.", "(.)$", r"(\\w)(\\w)?", "", "b*", "[^a]+?"]
DATE_PATTERNS = ["yyyyMMdd", "yy/M/d H:m:s", "EEE MMM dd", "YYYY-ww u", "hh a D", "yyyy-MM-dd HH"]

# By the letter that stands for a type in a template: its column, and its declaration.
COLUMNS = {
    "y": "tinyint",
    "i": "int",
    "l": "bigint",
    "f": "float",
    "d": "double",
    "m": "decimal(9,3)",
    "s": "string",
    "v": "varchar(4)",
    "b": "boolean",
    "D": "date",
    "T": "timestamp",
    "a": "array<string>",
    "M": "map<string,int>",
}
# Letters that stand for one of several types.
FAMILIES = {"n": "yilfdm", "w": "yil", "x": "yilm", "t": "DT", "p": "yilfdmsbDT"}
TEMPLATES = {
    "y": [
        "cast({w} as tinyint)",
        "{y} + {y}",
        "{y} * {y}",
        "-{y}",
        "{y} % {y}",
        "cast({s} as tinyint)",
    ],
    "i": [
        "{i} + {y}",
        "{i} - {i}",
        "{i} * {i}",
        "{i} % {i}",
        "{i} & {y}",
        "{i} | {i}",
        "{i} ^ {i}",
        "~{i}",
        "abs({i})",
        "pmod({i}, {k})",
        "cast({n} as int)",
        "cast({s} as int)",
        "cast({b} as int)",
        "length({s})",
        "length({x})",
        "instr({s}, {s})",
        "ascii({s})",
        "size({a})",
        "size({M})",
        "{M}['ab']",
        "year({t})",
        "month({t})",
        "day({t})",
        "hour({T})",
        "second({T})",
        "weekofyear({t})",
        "quarter({t})",
        "datediff({t}, {t})",
        "hash({p})",
        "hash({s}, {w})",
        "hash({a})",
        "find_in_set({s}, {s})",
        "levenshtein({s}, {s})",
        "shiftleft({i}, {k})",
        "shiftright({i}, {k})",
        "round({i} % 99999, -{k})",
        "if({b}, {i}, {y})",
        "coalesce({y}, {i})",
        "greatest({i}, {y})",
        "case {i} when {i} then {i} when 7 then 0 end",
        "field(concat({s}), concat({s}), 'a')",
    ],
    "l": [
        "{l} + {w}",
        "{l} * {w}",
        "{l} - {w}",
        "{l} % {w}",
        "{w} div {w}",
        "floor({d})",
        "ceil({d})",
        "floor({s})",
        "cast({n} as bigint)",
        "cast({s} as bigint)",
        "cast({T} as bigint)",
        "unix_timestamp({t})",
        "unix_timestamp({s})",
        "unix_timestamp({s}, 'yyyy-MM-dd')",
        "crc32({s})",
        "nvl({l}, {i})",
        "least({l}, {i})",
        "factorial({k})",
    ],
    "f": ["cast({n} as float)", "{f} + {y}", "{f} * {f}", "-{f}"],
    "d": [
        "{d} + {n}",
        "{d} * {n}",
        "{n} - {d}",
        "{w} / {w}",
        "{d} / {n}",
        "{d} % {n}",
        "{s} + {w}",
        "{s} * {d}",
        "round({d})",
        "round({d}, {k})",
        "bround({d}, {k})",
        "abs({d})",
        "sqrt({n})",
        "ln({n})",
        "log10({n})",
        "pow({y}, {k})",
        "sign({d})",
        "cast({n} as double)",
        "cast({s} as double)",
        "cast({T} as double)",
        "months_between({t}, {t})",
        "if({b}, {d}, {w})",
    ],
    "m": [
        "{m} + {x}",
        "{x} - {m}",
        "{m} * {x}",
        "{m} / {x}",
        "{w} / {m}",
        "{m} % {x}",
        "-{m}",
        "abs({m})",
        "round({m})",
        "round({m}, {k})",
        "bround(cm, {k})",
        "floor({m})",
        "ceil({m})",
        "cast({n} as decimal(12,2))",
        "cast({s} as decimal(6,1))",
        "coalesce({m}, {w})",
    ],
    "s": [
        "concat({s}, {p})",
        "concat_ws({s}, {s}, array(nvl({s}, 'n'), 'z'))",
        "substr({s}, {k})",
        "substr({s}, -{k}, {k})",
        "upper({s})",
        "lower({v})",
        "trim({s})",
        "ltrim({s})",
        "rtrim({s})",
        "reverse({s})",
        "initcap({s})",
        "lpad({s}, {k}, '-=')",
        "rpad({s}, {k}, '日')",
        "repeat({s}, {k})",
        "replace({s}, 'a', {s})",
        "translate({s}, 'ab,', 'X')",
        "substring_index({s}, ',', {k})",
        "substring_index({s}, '.', -{k})",
        "regexp_replace({s}, {r}, '<$0>')",
        "regexp_extract({s}, {r}, 0)",
        "cast({p} as string)",
        "md5({s})",
        "sha1({s})",
        "hex({s})",
        "hex({w})",
        "bin({w})",
        "conv({w}, 10, 16)",
        "conv({s}, 16, -10)",
        "base64(cast({s} as binary))",
        "{a}[{k}]",
        "date_format({t}, {P})",
        "from_unixtime({i})",
        "from_unixtime({i}, {P})",
        "last_day({t})",
        "add_months({t}, {y})",
        "trunc({t}, 'MM')",
        "next_day({t}, 'FRI')",
        "format_number({d}, {k})",
        "format_number({w}, {k})",
        "printf('%5s|%-4d|%.2f', {s}, {i}, {d})",
        "parse_url({s}, 'HOST')",
        "parse_url({s}, 'FILE')",
        "parse_url({s}, 'QUERY', 'id')",
        "get_json_object({s}, '$.a')",
        "get_json_object({s}, '$.a[1].b')",
        "if({b}, {s}, {w})",
        "nvl({s}, {v})",
        "case when {b} then {s} when {b} then 'z' else {s} end",
        "elt({k}, {s}, {s})",
        "chr({y})",
        "mask({s})",
    ],
    "v": ["cast({s} as varchar(3))"],
    "b": [
        "{x} = {x}",
        "{n} < {d}",
        "{x} >= {x}",
        "{s} < {s}",
        "{s} = {v}",
        "{s} > {i}",
        "cs <=> {v}",
        "ci <=> {y}",
        "{t} < {t}",
        "{D} = '2015-05-17'",
        "{b} and {b}",
        "{b} or {b}",
        "not {b}",
        "{p} is null",
        "{i} in (7, 0, -1)",
        "{s} not in ('a', '7')",
        "{i} between {y} and {l}",
        "{s} like '%a_'",
        "{s} like '_%'",
        "{s} rlike {r}",
        "array_contains({a}, {s})",
        "cast({w} as boolean)",
    ],
    "D": [
        "to_date({t})",
        "cast({T} as date)",
        "date_add({t}, {y})",
        "date_sub({t}, {k})",
        "cast({s} as date)",
    ],
    "T": [
        "cast({D} as timestamp)",
        "cast({s} as timestamp)",
        "{T} + interval '{k}' day",
        "{T} - interval '{k}' month",
        "from_utc_timestamp({T}, 'Asia/Tokyo')",
        "to_utc_timestamp({T}, 'America/New_York')",
    ],
    "a": ["split({s}, {r})", "array({s}, {s})", "sort_array({a})", "map_keys({M})"],
    "M": ["map('a', {i}, 'ab', {i})"],
}
QUERIES = [
    "select k, count({p}), sum({x}), min({p}), max({s}) from (select id % 3 k, * from t) t group by k order by k",
    "select avg({x}), count(distinct {p}), count(distinct {s}, {b}), sum(distinct {w}) from t",
    "select k, count(*) from (select {p} k from t) u group by k order by k",
    "select id, sum({x}) over (order by id rows 2 preceding), lag({s}) over (order by id), rank() over (order by {p}) from t order by id",
    "select t.id, u.n from t left join (select id n, {w} k from t) u on {i} = u.k order by t.id, u.n",
    "select id, e from t lateral view outer explode({a}) x as e order by id, e",
    "select u from (select {i} u from t union select {l} u from t) x order by u",
    "select percentile({y}, 0.3), stddev({y}), sort_array(collect_set({s})) from t where {b}",
]


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def value(self, letter: str) -> str:
        """As it stands in a file."""
        pick, between = self.random.choice, self.random.randint
        day = pick(
            ["2015-05-17", "2016-02-29", "1999-12-31", "2021-01-03", "2020-08-31", "1971-03-01"]
        )
        makers: dict[str, Callable[[], object]] = {
            "y": lambda: pick([0, 1, -1, 7, 127, between(-127, 127)]),
            "i": lambda: pick([0, 7, -1, 2**31 - 1, between(-999, 999), between(0, 2**31 - 1)]),
            "l": lambda: pick([0, 7, between(-(10**6), 10**6), between(-(10**14), 10**14)]),
            "f": lambda: pick([0.5, -2.25, 1024.0, between(-800, 800) / 8]),
            "d": lambda: pick(
                [0.0, 2.5, -0.5, 1.005, 1e-5, 123456789.125, between(-(10**5), 10**5) / 100]
            ),
            "m": lambda: pick(
                ["0", "2.5", "-0.125", "7.000", f"{between(-(10**7), 10**7) / 1000:.3f}"]
            ),
            "s": lambda: pick(WORDS),
            "v": lambda: pick(WORDS),
            "b": lambda: pick(["true", "false"]),
            "D": lambda: day,
            "T": lambda: f"{day} {pick(['00:00:00', '23:59:59.5', '12:30:45.125', '07:08:09'])}",
            "a": lambda: "\2".join(self.random.sample(WORDS[1:], between(0, 3))),
            "M": lambda: "\2".join(
                f"{key}\3{between(-9, 9)}" for key in self.random.sample(WORDS[2:6], between(0, 2))
            ),
        }
        return str(makers[letter]())

    def table(self) -> str:
        rows = [
            [str(row)]
            + [r"\N" if self.random.random() < 0.1 else self.value(letter) for letter in COLUMNS]
            for row in range(ROWS)
        ]
        return "".join("\1".join(row) + "\n" for row in rows)

    def constant(self, letter: str) -> str:
        value = self.value(letter)
        suffixes = {"y": "Y", "i": "", "l": "L", "d": "D", "m": "BD", "b": ""}
        if letter in suffixes:
            return f"({value}{suffixes[letter]})"
        text = "'" + value.replace('"', r"\"") + "'"
        return text if letter == "s" else f"cast({text} as {COLUMNS[letter]})"

    def expression(self, letter: str, depth: int) -> str:
        pick = self.random.choice
        if letter in "krP":
            return {
                "k": str(self.random.randint(0, 4)),
                "r": f"'{pick(PATTERNS)}'",
                "P": f"'{pick(DATE_PATTERNS)}'",
            }[letter]
        letter = pick(FAMILIES.get(letter, letter))
        if depth > 0:
            return f"({self.fill(pick(TEMPLATES[letter]), depth - 1)})"
        return (
            self.constant(letter)
            if letter not in "aM" and self.random.random() < 0.2
            else column(letter)
        )

    def fill(self, template: str, depth: int) -> str:
        return re.sub(
            r"\{(\w)\}",
            lambda hole: self.expression(hole[1], self.random.randint(0, depth)),
            template,
        )

    def query(self, number: int) -> str:
        if number % 25 == 0:
            return self.fill(self.random.choice(QUERIES), 1)
        letter, template = self.random.choice(
            [(letter, each) for letter, all_of in TEMPLATES.items() for each in all_of]
        )
        shown = self.fill(template, 1)
        return (
            f"select id from t where {shown}"
            if letter == "b" and number % 2
            else f"select {shown} from t"
        )


def column(letter: str) -> str:
    return f"c{letter}" if letter.islower() else f"big{letter.lower()}"


def answers(command: str, script: Path) -> dict[int, list[str]]:
    """The lines that each case printed, if it ended well."""
    run = subprocess.run(
        [*shlex.split(command), "-S", "-f", str(script)], capture_output=True, check=False
    )
    pieces = re.split(r"^case=(\d+)\n", run.stdout.decode(errors="replace"), flags=re.MULTILINE)
    return {
        int(number): text.split("\n")[:-1]
        for number, text in zip(pieces[1::2], pieces[2::2], strict=True)
    }


def same_cell(ours: str, theirs: str) -> bool:
    """Java and Rust may differ in the last digit of a double or a float."""
    doubles = all(
        re.fullmatch(r"-?\d+\.\d+(E-?\d+)?", cell) and (len(cell) > 15 or "E" in cell)
        for cell in (ours, theirs)
    )
    return ours == theirs or (
        doubles
        and math.isclose(float(ours), float(theirs), rel_tol=1e-14 if len(ours) > 15 else 1e-7)
    )


def same_line(ours: str, theirs: str) -> bool:
    cells = ours.split("\t"), theirs.split("\t")
    return len(cells[0]) == len(cells[1]) and all(map(same_cell, *cells))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kerf", default="kerf sql")
    parser.add_argument("--hive", default="hive")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=2200)
    options = parser.parse_args()
    generator = Generator(options.seed)
    queries = [generator.query(number) for number in range(options.cases)]
    with tempfile.TemporaryDirectory() as directory:
        data, script = Path(directory, "rows.txt"), Path(directory, "cases.sql")
        rows = generator.table()
        data.write_text(rows)
        declared = ", ".join(f"{column(letter)} {kind}" for letter, kind in COLUMNS.items())
        setup = (
            f"set hive.cli.errors.ignore=true; drop table if exists t; create table t (id int, {declared});\n"
            f"load data local inpath '{data}' into table t;\n"
        )
        script.write_text(
            setup
            + "".join(
                f"set case={number};\nset case;\n{query};\n" for number, query in enumerate(queries)
            )
        )
        theirs, ours = answers(options.hive, script), answers(options.kerf, script)
    cases = [
        number
        for number, query in enumerate(queries)
        if len(theirs.get(number, [])) >= (ROWS if query.endswith("from t") and number % 25 else 1)
    ]
    differing = 0
    for number in cases:
        want, got = theirs[number], ours.get(number, [])
        if len(want) != len(got) or not all(map(same_line, got, want)):
            differing += 1
            row = next(
                (
                    row
                    for row, pair in enumerate(zip(got, want, strict=False))
                    if not same_line(*pair)
                ),
                min(len(got), len(want)),
            )
            cells = dict(
                zip(map(column, COLUMNS), rows.split("\n")[row % ROWS].split("\1")[1:], strict=True)
            )
            used = {
                name: cell
                for name, cell in cells.items()
                if re.search(rf"\b{name}\b", queries[number])
            }
            print(
                f"{queries[number]}\n    row {row} {used}: kerf {got[row : row + 1]}, Hive {want[row : row + 1]}"
            )
    print(f"{len(cases) - differing} of {len(cases)} cases agree")
    return 1 if differing or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
