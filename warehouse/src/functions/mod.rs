//! The functions of HiveQL. DataFusion's own share names with Hive's and give other answers, so a
//! query reaches only these.

/// A table of functions that work a row at a time. Each argument arrives in its declared type,
/// and a NULL among them, or a `?` in the body, gives NULL.
macro_rules! functions {
    ($call:ident; $($($name:literal)|+ ($($argument:ident: $kind:ident $(= $default:expr)?),*) -> $returns:ident $body:block)*) => {
        vec![$(Function {
            names: &[$($name),+],
            parameters: vec![$($kind::kind()),*],
            optional: <[&str]>::len(&[$($(stringify!($default),)?)*]),
            returns: Some($returns::kind()),
            body: |$call| {
                let _places = &mut (0..);
                $(let $argument = $call.view::<$kind>(_places.next().unwrap_or_default());)*
                let mut out = <$returns as Kind>::Builder::default();
                let value = |_row: usize| {
                    $(let $argument = $argument.get_or(_row, None$(.or(Some($default)))?)?;)*
                    Some($body)
                };
                (0..$call.rows).for_each(|row| out.append_option(value(row)));
                Ok(std::sync::Arc::new(out.finish()))
            },
        }),*]
    };
}

mod call;
pub mod collections;
pub mod convert;
mod date_pattern;
pub mod dates;
mod decimal;
mod digests;
mod formatting;
mod json;
mod numbers;
mod patterns;
pub mod percentile;
mod strings;
mod urls;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use datafusion::arrow::array::ArrayRef;
use kerf_protocol::Result;
use kerf_scan::Type;

pub use self::call::{Bound, Call};
pub use self::convert::convert;

/// The functions whose result is an unbroken piece of their first argument.
pub const EXCERPTS: [&str; 8] =
    ["split", "$element", "regexp_extract", "substr", "trim", "ltrim", "rtrim", "substring_index"];
/// Those whose second argument is a regex, to be checked before the job starts.
pub const TAKE_REGEX: [&str; 4] = ["rlike", "regexp_extract", "regexp_replace", "split"];

pub struct Function {
    /// One that starts with `$` is for the binder alone.
    pub names: &'static [&'static str],
    pub parameters: Vec<Type>,
    /// How many of the last parameters may be left out.
    pub optional: usize,
    /// `None` if the binder works out the types.
    pub returns: Option<Type>,
    body: fn(&Call) -> Result<ArrayRef>,
}

/// A function of whole arrays, whose types the binder works out.
fn kernel(names: &'static [&'static str], body: fn(&Call) -> Result<ArrayRef>) -> Function {
    Function { names, parameters: Vec::new(), optional: 0, returns: None, body }
}

static BY_NAME: LazyLock<BTreeMap<&str, Vec<&Function>>> = LazyLock::new(|| {
    let tables = [
        collections::all,
        convert::all,
        dates::all,
        decimal::all,
        digests::all,
        formatting::all,
        json::all,
        numbers::all,
        patterns::all,
        percentile::all,
        strings::all,
        urls::all,
    ];
    let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for function in &*tables.iter().flat_map(|table| table()).collect::<Vec<_>>().leak() {
        function.names.iter().for_each(|name| by_name.entry(*name).or_default().push(function));
    }
    by_name
});

/// The forms of a function. The first that takes so many arguments is the one to convert them for.
pub fn overloads(name: &str) -> &'static [&'static Function] {
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

pub fn names() -> BTreeSet<&'static str> {
    BY_NAME.keys().copied().filter(|name| !name.starts_with('$')).collect()
}
