//! Draws a day of a shop's web log. The answers are tallied as it is drawn, so they owe nothing
//! to any parser.
//!
//! The fields, with tabs between: ip, time, method, url, status, bytes, referer, visitor, agent,
//! seconds taken, seconds since 1970.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::path::Path;

/// About 900,000 in a day of 16 GB.
const ITEM_CLICKS_PER_MILLION: u64 = 15_000;
const DAY: &str = "2014-12-16";
const DAY_START_SECONDS: u64 = 1_418_688_000;
const WORDS: [&str; 16] = [
    "phone", "shoes", "laptop", "tea", "jacket", "camera", "watch", "rice", "lamp", "手机", "bike",
    "café", "desk", "toy", "book", "kettle",
];
const PLATFORMS: [&str; 6] = [
    "Windows NT 6.1; WOW64",
    "Windows NT 5.1",
    "Macintosh; Intel Mac OS X 10_10_1",
    "Linux; Android 4.4.2; H60-L01",
    "iPhone; CPU iPhone OS 8_1_2 like Mac OS X",
    "X11; Linux x86_64",
];

#[derive(Default)]
pub struct Truth {
    visitors: HashSet<u64>,
    items: HashMap<u64, u64>,
    /// Requests and bytes.
    statuses: BTreeMap<u64, (u64, u64)>,
}

impl Truth {
    /// As a query prints it.
    pub fn top_items(&self) -> String {
        let mut items: Vec<_> = self.items.iter().collect();
        items.sort_by_key(|(id, clicks)| (std::cmp::Reverse(**clicks), **id));
        items.iter().take(20).map(|(id, clicks)| format!("{id}\t{clicks}\n")).collect()
    }

    pub fn save(&self, directory: &Path) -> io::Result<()> {
        std::fs::create_dir_all(directory)?;
        let save = |name: &str, text: String| std::fs::write(directory.join(name), text);
        let views: u64 = self.statuses.values().map(|(requests, _)| requests).sum();
        save("top20.tsv", self.top_items())?;
        save("clicks.tsv", format!("{}\n", self.items.values().sum::<u64>()))?;
        save("pv_uv.tsv", format!("{views}\t{}\n", self.visitors.len()))?;
        save(
            "status.tsv",
            self.statuses
                .iter()
                .map(|(status, (requests, bytes))| format!("{status}\t{requests}\t{bytes}\n"))
                .collect(),
        )
    }
}

pub struct ClickLog {
    dice: Dice,
    seed: u64,
    total_bytes: u64,
    written_bytes: u64,
    /// Visitors come in overlapping visits of about twenty requests.
    online: Vec<Option<Visitor>>,
    pub truth: Truth,
}

#[derive(Clone)]
struct Visitor {
    ip: String,
    id_and_agent: String,
}

impl ClickLog {
    pub fn new(total_bytes: u64, seed: u64) -> Self {
        Self {
            dice: Dice(mix(seed)),
            seed,
            total_bytes,
            written_bytes: 0,
            online: vec![None; 512],
            truth: Truth::default(),
        }
    }

    /// Replaces the contents of `out` with the next megabyte or so of lines; with none at the end.
    pub fn fill(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        out.clear();
        while out.len() < 1 << 20 && self.written_bytes < self.total_bytes {
            let start = out.len();
            self.line(out)?;
            self.written_bytes += (out.len() - start) as u64;
        }
        Ok(())
    }

    fn line(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let seat = self.dice.below(self.online.len() as u64) as usize;
        let stays = self.dice.below(20) > 0;
        let visitor = self.online[seat].take().filter(|_| stays).unwrap_or_else(|| self.visitor());
        let ms =
            (u128::from(self.written_bytes) * 86_400_000 / u128::from(self.total_bytes)) as u64;
        write!(
            out,
            "{}\t{DAY} {:02}:{:02}:{:02}\tGET\t",
            visitor.ip,
            ms / 3_600_000,
            ms / 60_000 % 60,
            ms / 1000 % 60
        )?;
        self.url(out)?;

        let status = if self.dice.below(10) == 0 {
            self.dice.pick(&[302, 304, 304, 304, 404, 500])
        } else {
            200
        };
        let bytes = if status == 304 { 0 } else { 200 + self.dice.popular(400_000) };
        let (requests, all_bytes) = self.truth.statuses.entry(status).or_default();
        (*requests, *all_bytes) = (*requests + 1, *all_bytes + bytes);
        write!(out, "\t{status}\t{bytes}\t")?;
        // One referer in fifty names an item too, and that is no click.
        match self.dice.below(50) {
            0 => write!(out, "http://shop.example/item?id={}", self.item()),
            1..=20 => write!(out, "-"),
            _ => write!(
                out,
                "http://shop.example/list/{}/{}.html",
                self.dice.pick(&WORDS),
                self.dice.popular(3000)
            ),
        }?;
        let (took, seconds) = (self.dice.popular(3000), DAY_START_SECONDS + ms / 1000);
        writeln!(
            out,
            "\t{}\t{}.{:03}\t{seconds}.{:03}",
            visitor.id_and_agent,
            took / 1000,
            took % 1000,
            ms % 1000
        )?;
        self.online[seat] = Some(visitor);
        Ok(())
    }

    fn visitor(&mut self) -> Visitor {
        let id = mix(self.dice.below(self.total_bytes / 4000 + 10) ^ self.seed << 40);
        self.truth.visitors.insert(id);
        let [a, b, c, d, platform, browser, ..] = mix(id).to_le_bytes().map(usize::from);
        let (platform, major, build) =
            (PLATFORMS[platform % PLATFORMS.len()], 30 + browser % 10, 1700 + browser % 40 * 12);
        Visitor {
            ip: format!("{}.{b}.{c}.{d}", a % 223 + 1),
            id_and_agent: format!(
                "{id:016x}\tMozilla/5.0 ({platform}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{major}.0.{build}.95 Safari/537.36"
            ),
        }
    }

    fn item(&mut self) -> u64 {
        10_000_000 + mix(self.dice.popular(200_000) ^ self.seed << 32) % 90_000_000
    }

    fn url(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        if self.dice.below(1_000_000) < ITEM_CLICKS_PER_MILLION {
            let item = self.item();
            *self.truth.items.entry(item).or_default() += 1;
            return write!(
                out,
                "/item?id={item}{}",
                self.dice.pick(&["", "", "&from=search", "&from=home"])
            );
        }
        let dice = &mut self.dice;
        match dice.below(10) {
            0 => write!(out, "/"),
            1 | 2 => write!(out, "/search?q={}&page={}", dice.pick(&WORDS), dice.popular(50)),
            3 | 4 => write!(out, "/list/{}/{}.html", dice.pick(&WORDS), dice.popular(3000)),
            5 => write!(out, "/api/cart?uid={}&id={}", dice.below(9_000_000), dice.below(999)),
            6 => write!(out, "/static/js/app.{:08x}.js", mix(dice.popular(40)) as u32),
            _ => write!(
                out,
                "/img/{:012x}_{}.jpg",
                mix(dice.popular(500_000)) >> 16,
                dice.pick(&[60, 220, 430])
            ),
        }
    }
}

/// SplitMix64, so that a seed gives the same log in every release.
struct Dice(u64);

fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(self.0) % bound
    }

    /// A rank from 1 up to `bound`, whose chance falls as 1/rank.
    fn popular(&mut self, bound: u64) -> u64 {
        (bound as f64).powf(self.below(1 << 30) as f64 / f64::from(1 << 30)) as u64
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.below(from.len() as u64) as usize]
    }
}
