//! The tree of a query. Names are in lower case.

pub use datafusion::sql::sqlparser::tokenizer::Location;
use kerf_scan::Type;

use super::Transform;
use crate::catalog::TableName;

#[derive(Clone, Debug)]
pub struct Query {
    pub with: Vec<Named>,
    pub body: Body,
    /// Of ORDER BY and SORT BY alike.
    pub order: Vec<Order>,
    pub distribute: Vec<Expr>,
    /// Rows to skip, and to keep.
    pub limit: Option<(usize, usize)>,
}

/// A query with a name, and perhaps with new names for its columns.
#[derive(Clone, Debug)]
pub struct Named {
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub query: Query,
}

#[derive(Clone, Debug)]
pub enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    Set(SetOperator, Box<[Query; 2]>),
    Nested(Box<Query>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetOperator {
    UnionAll,
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    pub distinct: bool,
    /// Each with the names that follow it.
    pub items: Vec<(Expr, Vec<String>)>,
    pub transform: Option<Transform>,
    pub from: Option<Source>,
    pub filter: Option<Expr>,
    pub groups: Vec<Expr>,
    pub grouping_sets: Option<Vec<Vec<Expr>>>,
    pub having: Option<Expr>,
    pub windows: Vec<(String, Window)>,
}

#[derive(Clone, Debug)]
pub enum Source {
    Table {
        name: TableName,
        is_qualified: bool,
        alias: Option<String>,
        sample: Option<Sample>,
        at: Location,
    },
    Query(Box<Named>),
    Join {
        kind: JoinKind,
        sides: Box<[Source; 2]>,
        on: Option<Expr>,
        using: Vec<String>,
    },
    Lateral {
        input: Box<Source>,
        outer: bool,
        call: Expr,
        alias: String,
        columns: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

#[derive(Clone, Debug)]
pub enum Sample {
    /// The bucket counts from 1.
    Bucket {
        bucket: usize,
        of: usize,
        on: Vec<Expr>,
    },
    Percent(f64),
    Rows(usize),
}

#[derive(Clone, Debug)]
pub struct Order {
    pub expr: Expr,
    pub ascending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    /// The named window that it adds to.
    pub base: Option<String>,
    pub partition: Vec<Expr>,
    pub order: Vec<Order>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub in_rows: bool,
    /// From the current row, negative before it. `None` is unbounded.
    pub start: Option<i64>,
    pub end: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub at: Location,
    /// How many levels of calls it has.
    pub height: usize,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Name(String),
    /// `a.b`: a table's column or a struct's field.
    Member(Box<Expr>, String),
    /// With the table before it, if any.
    Star(Option<String>),
    /// Its digits, and the letters after them.
    Number(String, String),
    Text(String),
    Boolean(bool),
    Null,
    /// Operators, CASE and subscripts are calls too.
    Call(Call),
    Cast(Box<Expr>, Type),
    Subquery(Box<Query>),
    Exists(Box<Query>),
    InQuery(Box<Expr>, Box<Query>),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub arguments: Vec<Expr>,
    pub distinct: bool,
    pub over: Option<Box<Window>>,
}

impl From<Body> for Query {
    fn from(body: Body) -> Self {
        Self { with: Vec::new(), body, order: Vec::new(), distribute: Vec::new(), limit: None }
    }
}
