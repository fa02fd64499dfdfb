//! The scan against a plain reader, with files cut into ranges and frames at random.

use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int32Type;
use kerf_protocol::Result;
use kerf_scan::literals::Literals;
use kerf_scan::{
    BadCells, Column, Delimited, LINE_BYTES_MAX, Layout, LineSplitter, Scanner, Source, Syntax,
    Type,
};
use rand::prelude::*;

/// The line, its first field as a number, and its third as text.
type Row = (Vec<u8>, Option<i32>, Option<String>);

fn layout(header_lines: u32) -> Layout {
    let delimited = Delimited { field: vec![b'\t'], ..Delimited::default() };
    Layout { header_lines, ..Syntax::Delimited(delimited).into() }
}

fn rows_of(batch: &RecordBatch) -> Vec<Row> {
    let lines = batch.column(0).as_string::<i32>().iter();
    let numbers = batch.column(1).as_primitive::<Int32Type>().iter();
    let texts = batch.column(2).as_string::<i32>();
    arrow::array::Array::to_data(texts).validate_full().unwrap();
    let row = |((line, number), text): ((Option<&str>, _), Option<&str>)| {
        (line.unwrap_or("\\N").into(), number, text.map(str::to_owned))
    };
    lines.zip(numbers).zip(texts).map(row).collect()
}

fn scan(
    file: &[u8],
    range: Range<usize>,
    layout: Layout,
    literals: Option<&Literals>,
    mut frame_bytes: impl FnMut() -> usize,
) -> Result<(Vec<Row>, BadCells)> {
    let column = |name: &str, source, kind| Column { name: name.into(), source, kind };
    let columns = [
        column("line", Source::Line, Type::String),
        column("number", Source::Field(0), Type::Int),
        column("text", Source::Field(2), Type::String),
    ];
    let mut scanner = Scanner::new("f", range.start == 0, &layout, &columns, literals)?;
    let mut splitter = LineSplitter::new(range.start as u64..range.end as u64);
    let mut take = |lines: &[u8], offset| scanner.take(lines, offset);
    let mut rest = &file[range.start..];
    while !splitter.is_done() && !rest.is_empty() {
        splitter.feed(rest.split_off(..frame_bytes().min(rest.len())).unwrap(), &mut take)?;
    }
    splitter.finish(take)?;
    let (batch, bad) = scanner.flush();
    Ok((rows_of(&batch), bad.cells))
}

/// Each row with its offset and its number of bad cells.
fn read_plainly(file: &[u8]) -> Vec<(Row, u64, u64)> {
    let mut at = if file.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 };
    let mut rows = Vec::new();
    while at < file.len() {
        let line = file[at..].split(|byte| b"\r\n".contains(byte)).next().unwrap();
        let cells: Vec<&[u8]> = line.split(|byte| *byte == b'\t').collect();
        let number = String::from_utf8_lossy(cells[0]).parse().ok();
        let text = cells
            .get(2)
            .filter(|cell| **cell != b"\\N")
            .map(|cell| String::from_utf8_lossy(cell).into());
        let bad_number = number.is_none() && !matches!(cells[0], b"" | b"\\N");
        let bad_text = cells.get(2).is_none_or(|cell| str::from_utf8(cell).is_err());
        rows.push((
            (String::from_utf8_lossy(line).as_bytes().to_vec(), number, text),
            at as u64,
            u64::from(bad_number) + u64::from(bad_text) + u64::from(str::from_utf8(line).is_err()),
        ));
        at += line.len();
        at += if file[at..].starts_with(b"\r\n") { 2 } else { 1 };
    }
    rows
}

fn random_file(rng: &mut StdRng) -> Vec<u8> {
    let long = [b'x'; 300];
    let pieces: [&[u8]; 16] = [
        b"\t",
        b"\t",
        b"\t",
        b"\n",
        b"\n",
        b"\r\n",
        b"\r",
        b"7",
        b"-12",
        b"?id=",
        b"?i",
        b"\\N",
        "手机".as_bytes(),
        b"\xe6\x89",
        b"\x8b",
        &long,
    ];
    let mut file = if rng.random_bool(0.2) { b"\xEF\xBB\xBF".to_vec() } else { Vec::new() };
    (0..rng.random_range(0..200)).for_each(|_| file.extend(*pieces.choose(rng).unwrap()));
    file
}

#[test]
fn every_line_is_read_exactly_once_however_the_file_is_cut() {
    for seed in 0..3000 {
        let mut rng = StdRng::seed_from_u64(seed);
        let file = random_file(&mut rng);
        let needles = *[&[][..], &["?id="], &["?id=", "手"]].choose(&mut rng).unwrap();
        let literals =
            needles.iter().map(|needle| Literals::exact(needle)).reduce(Literals::either).flatten();
        let mut cuts = vec![0, file.len()];
        cuts.extend((0..rng.random_range(0..30)).map(|_| rng.random_range(0..=file.len())));
        cuts.sort();
        let frame_bytes_max = *[1, 7, 100, 10_000].choose(&mut rng).unwrap();

        let (mut rows, mut bad) = (Vec::new(), BadCells::default());
        for range in cuts.windows(2) {
            let frame_bytes = || rng.random_range(1..=frame_bytes_max);
            let found =
                scan(&file, range[0]..range[1], layout(0), literals.as_ref(), frame_bytes).unwrap();
            rows.extend(found.0);
            bad.add(found.1);
        }

        let mut want = read_plainly(&file);
        let holds = |line: &[u8], needle: &str| {
            line.windows(needle.len()).any(|at| at == needle.as_bytes())
        };
        want.retain(|(row, ..)| {
            needles.is_empty() || needles.iter().any(|needle| holds(&row.0, needle))
        });
        assert_eq!(bad.count, want.iter().map(|(.., bad)| bad).sum::<u64>(), "seed {seed}");
        let first_bad = want.iter().find(|(.., bad)| *bad > 0).map(|(_, offset, _)| *offset);
        assert_eq!(bad.first.map(|cell| cell.offset), first_bad, "seed {seed}");
        assert_eq!(rows, Vec::from_iter(want.into_iter().map(|(row, ..)| row)), "seed {seed}");
    }
}

#[test]
fn a_title_and_a_header_are_skipped_with_any_line_end() {
    for end in ["\n", "\r\n", "\r"] {
        let file = ["\u{feff}Clicks", "n\tx\ttext", "1\t\ta"].join(end);
        let (rows, bad) = scan(file.as_bytes(), 0..file.len(), layout(2), None, || 4).unwrap();
        assert_eq!(rows, [(b"1\t\ta".to_vec(), Some(1), Some("a".to_owned()))]);
        assert_eq!(bad.count, 0);
    }
}

#[test]
fn what_is_not_lines_of_utf8_is_refused_by_name() {
    let endless = vec![b'x'; LINE_BYTES_MAX + 1];
    for (file, cause) in [(&endless[..], "longer than 64 MiB"), (b"\xFF\xFEa\0\n\0", "UTF-16")] {
        let error = scan(file, 0..file.len(), layout(0), None, || 1 << 18).unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}
