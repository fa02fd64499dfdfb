//! Text that a value must contain if it is to match a pattern.

use regex_syntax::hir::{Hir, HirKind};

/// More alternatives than this are no faster to search for than to parse.
const ALTERNATIVES_MAX: usize = 16;

/// A matching value contains at least one of these. None is empty.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Literals(Vec<String>);

impl Literals {
    pub fn exact(text: &str) -> Option<Self> {
        // U+FFFD may stand for other bytes in the file, and no line holds a line end.
        let longest = text.split(['\u{fffd}', '\n', '\r']).max_by_key(|piece| piece.len())?;
        (!longest.is_empty()).then(|| Self(vec![longest.to_owned()]))
    }

    pub fn of_like(pattern: &str) -> Option<Self> {
        // Cutting at an escape too loses a little, and needs no rule for what follows it.
        pattern.split(['%', '_', '\\']).map(Self::exact).reduce(Self::both).flatten()
    }

    /// `regex` is in the syntax of the `regex` crate.
    pub fn of_regex(regex: &str) -> Option<Self> {
        Self::of_hir(&regex_syntax::parse(regex).ok()?)
    }

    fn of_hir(hir: &Hir) -> Option<Self> {
        match hir.kind() {
            HirKind::Literal(literal) => Self::exact(std::str::from_utf8(&literal.0).ok()?),
            HirKind::Capture(group) => Self::of_hir(&group.sub),
            HirKind::Repetition(repetition) if repetition.min > 0 => Self::of_hir(&repetition.sub),
            HirKind::Concat(parts) => parts.iter().map(Self::of_hir).reduce(Self::both).flatten(),
            HirKind::Alternation(choices) => {
                choices.iter().map(Self::of_hir).reduce(Self::either).flatten()
            }
            _ => None,
        }
    }

    /// Where two conditions must hold, takes the literals that are likely to be rarer.
    pub fn both(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).max_by_key(|literals| literals.0.iter().map(String::len).min())
    }

    pub fn either(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        let all = [one?.0, other?.0].concat();
        (all.len() <= ALTERNATIVES_MAX).then_some(Self(all))
    }

    pub fn as_slice(&self) -> &[String] {
        &self.0
    }

    /// `None` if the literals are too long to compile; every line is parsed then.
    pub(crate) fn searcher(&self) -> Option<regex::bytes::Regex> {
        let escaped: Vec<String> = self.0.iter().map(|literal| regex::escape(literal)).collect();
        regex::bytes::Regex::new(&escaped.join("|")).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(literals: Option<Literals>) -> String {
        literals.map(|literals| literals.0.join(" ")).unwrap_or_default()
    }

    #[test]
    fn only_what_every_match_contains_is_required() {
        for (regex, want) in [
            ("[?]id=([0-9]+)", "?id="),
            ("(phone|shoes)/x", "phone shoes"),
            ("a(long)?", "a"),
            ("cart|[0-9]", ""),
            ("(?i)id", ""),
            ("(?=look)", ""),
        ] {
            assert_eq!(found(Literals::of_regex(regex)), want, "{regex}");
        }
        for (like, want) in [("%?id=%", "?id="), ("a_bcd%ef", "bcd"), ("100\\%", "100"), ("%", "")]
        {
            assert_eq!(found(Literals::of_like(like)), want, "{like}");
        }
    }
}
