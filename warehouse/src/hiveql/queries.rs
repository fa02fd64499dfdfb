//! The grammar of queries.

use kerf_protocol::Result;
use kerf_scan::Type;

use super::Transform;
use super::reader::{DEPTH_MAX, Reader};
use super::syntax::{Body, Expr, JoinKind, Named, Query, Sample, Select, SetOperator, Source};
use crate::storage::Storage;

const CUBE_KEYS_MAX: usize = 12;
const JOINS: [(&str, JoinKind); 12] = [
    (",", JoinKind::Inner),
    ("join", JoinKind::Inner),
    ("inner join", JoinKind::Inner),
    ("cross join", JoinKind::Inner),
    ("left join", JoinKind::Left),
    ("left outer join", JoinKind::Left),
    ("right join", JoinKind::Right),
    ("right outer join", JoinKind::Right),
    ("full join", JoinKind::Full),
    ("full outer join", JoinKind::Full),
    ("left semi join", JoinKind::Semi),
    ("left anti join", JoinKind::Anti),
];
const SET_OPERATORS: [(&str, SetOperator); 5] = [
    ("union all", SetOperator::UnionAll),
    ("union", SetOperator::Union),
    ("intersect", SetOperator::Intersect),
    ("except", SetOperator::Except),
    ("minus", SetOperator::Except),
];

impl Reader<'_> {
    pub fn query(&mut self) -> Result<Query> {
        let with = self.with()?;
        self.query_after(with, None)
    }

    pub fn with(&mut self) -> Result<Vec<Named>> {
        let named = |reader: &mut Self| {
            let (name, columns) = (Some(reader.name()?), reader.optional_list(Self::name)?);
            reader.expect("as")?;
            Ok(Named { name, columns, query: reader.in_parentheses(Self::query)? })
        };
        Ok(self.after("with", |reader| reader.commas(named))?.unwrap_or_default())
    }

    /// The rest of a query whose WITH has been read, and perhaps a FROM that came first.
    pub fn query_after(&mut self, with: Vec<Named>, from: Option<Source>) -> Result<Query> {
        let (mut body, mut operands) = (self.body(from)?, 0..DEPTH_MAX);
        while let Some((_, operator)) = SET_OPERATORS.iter().find(|(words, _)| self.take(words)) {
            if self.sees("all") {
                return Err(self.fault(
                    "INTERSECT ALL and EXCEPT ALL are not supported; compare counts by group",
                ));
            }
            operands.next().ok_or_else(|| self.too_deep())?;
            self.take("distinct");
            body = Body::Set(*operator, Box::new([body.into(), self.body(None)?.into()]));
        }
        let (distribute, order) = self.arrangement()?;
        let limit = self.after("limit", |reader| {
            let first = reader.number()?;
            match reader.after(",", Self::number)? {
                Some(second) => Ok((first, second)),
                None => Ok((reader.after("offset", Self::number)?.unwrap_or(0), first)),
            }
        })?;
        Ok(Query { with, body, order, distribute, limit })
    }

    fn body(&mut self, from: Option<Source>) -> Result<Body> {
        if from.is_none() && self.sees("(") {
            return Ok(Body::Nested(self.in_parentheses(Self::query)?.into()));
        } else if from.is_none() && self.take("values") {
            return Ok(Body::Values(self.commas(|reader| reader.list(Self::expression))?));
        }
        let mut select = Select { from, ..Select::default() };
        if select.from.is_none() {
            select.from = self.after("from", Self::source)?;
        }
        if self.take_any(&["map", "reduce"]).is_some() {
            select.transform = Some(
                self.commas(Self::expression).and_then(|arguments| self.transform(arguments))?,
            );
        } else if self.sees("select transform (") && self.take("select transform") {
            select.transform =
                Some(self.list(Self::expression).and_then(|arguments| self.transform(arguments))?);
        } else {
            self.expect("select")?;
            select.distinct = !self.take("all") && self.take("distinct");
            select.items = self.commas(|reader| {
                let expr = reader.expression()?;
                let has_many_names = reader.sees("as (") && reader.take("as");
                Ok((
                    expr,
                    if has_many_names {
                        reader.list(Self::name)?
                    } else {
                        Vec::from_iter(reader.alias()?)
                    },
                ))
            })?;
        }
        select.from = match select.from.take() {
            Some(from) => Some(self.lateral_views(from)?),
            None => self.after("from", Self::source)?,
        };
        select.filter = self.after("where", Self::expression)?;
        if self.take("group by") {
            self.group_by(&mut select)?;
        }
        select.having = self.after("having", Self::expression)?;
        let named_window = |reader: &mut Self| {
            Ok((reader.name()?, reader.expect("as").and_then(|()| reader.window())?))
        };
        select.windows =
            self.after("window", |reader| reader.commas(named_window))?.unwrap_or_default();
        Ok(Body::Select(select.into()))
    }

    fn transform(&mut self, arguments: Vec<Expr>) -> Result<Transform> {
        let format = |reader: &mut Self| {
            reader
                .sees("row format")
                .then(|| Ok(Storage::default().changed(reader.storage()?)))
                .transpose()
        };
        let input: Result<_> = format(self);
        let (input, (), command) = (input?, self.expect("using")?, self.string()?);
        let column = |reader: &mut Self| {
            let name = reader.name()?;
            let is_typed = reader.peek(0).to_string().starts_with(char::is_lowercase)
                && !reader.sees("row")
                && (!reader.sees_clause_word() || reader.sees("map <"));
            Ok((name, if is_typed { reader.kind()? } else { Type::String }))
        };
        let columns = self.after("as", |reader| {
            if reader.sees("(") { reader.list(column) } else { reader.commas(column) }
        })?;
        Ok(Transform {
            arguments,
            command,
            input,
            columns: columns.unwrap_or_default(),
            output: format(self)?,
        })
    }

    fn group_by(&mut self, select: &mut Select) -> Result<()> {
        let mut shape = ["rollup (", "cube ("].into_iter().find(|start| self.sees(start));
        if shape.is_some() {
            self.advance();
            select.groups = self.list(Self::expression)?;
        } else if !self.sees("grouping sets") {
            select.groups = self.commas(Self::expression)?;
            shape = self.take_any(&["with rollup", "with cube"]);
        }
        let keys = &select.groups;
        let set = |reader: &mut Self| match () {
            () if reader.take("( )") => Ok(Vec::new()),
            () if reader.sees("(") => reader.list(Self::expression),
            () => Ok(vec![reader.expression()?]),
        };
        select.grouping_sets = match shape {
            None => self.after("grouping sets", |reader| reader.list(set))?,
            Some(words) if words.contains("rollup") => {
                Some((0..=keys.len()).rev().map(|kept| keys[..kept].to_vec()).collect())
            }
            Some(_) if keys.len() > CUBE_KEYS_MAX => {
                return Err(self.fault(format!("a CUBE may have at most {CUBE_KEYS_MAX} keys")));
            }
            Some(_) => {
                let subset = |left_out: usize| {
                    keys.iter().enumerate().filter(move |(place, _)| left_out >> place & 1 == 0)
                };
                Some(
                    (0..1 << keys.len())
                        .map(|left_out| subset(left_out).map(|(_, key)| key.clone()).collect())
                        .collect(),
                )
            }
        };
        Ok(())
    }

    pub fn source(&mut self) -> Result<Source> {
        let (mut source, mut joins) = (self.joinable()?, 0..DEPTH_MAX);
        while let Some(&(_, kind)) = JOINS.iter().find(|(words, _)| self.take(words)) {
            joins.next().ok_or_else(|| self.too_deep())?;
            let sides = Box::new([source, self.joinable()?]);
            let (on, using) = (
                self.after("on", Self::expression)?,
                self.after("using", |reader| reader.list(Self::name))?,
            );
            source = self.lateral_views(Source::Join {
                kind,
                sides,
                on,
                using: using.unwrap_or_default(),
            })?;
        }
        Ok(source)
    }

    fn joinable(&mut self) -> Result<Source> {
        let depth = (0..).take_while(|ahead| self.peek(*ahead).to_string() == "(").count();
        let starts_query =
            ["select", "with", "from", "values"].contains(&self.peek(depth).to_string().as_str());
        let source = if depth > 0 && starts_query {
            let (query, name) = (self.in_parentheses(Self::query)?, self.alias()?);
            Source::Query(Named { query, name, columns: self.optional_list(Self::name)? }.into())
        } else if depth > 0 {
            self.in_parentheses(Self::source)?
        } else if self.sees_clause_word() {
            return Err(self.expected("a table"));
        } else {
            let (at, is_qualified) = (
                self.place(),
                self.peek(1).to_string() == "." || self.peek(0).to_string().contains('.'),
            );
            let name = self.table_name()?;
            let sample = self.after("tablesample", |reader| reader.in_parentheses(Self::sample))?;
            Source::Table { name, is_qualified, sample, alias: self.alias()?, at }
        };
        self.lateral_views(source)
    }

    fn lateral_views(&mut self, mut source: Source) -> Result<Source> {
        let mut views = 0..DEPTH_MAX;
        while self.take("lateral view") {
            views.next().ok_or_else(|| self.too_deep())?;
            let (outer, call, alias) = (self.take("outer"), self.expression()?, self.name()?);
            let columns = self.after("as", |reader| reader.commas(Self::name))?.unwrap_or_default();
            source = Source::Lateral { input: source.into(), outer, call, alias, columns };
        }
        Ok(source)
    }

    fn sample(&mut self) -> Result<Sample> {
        if self.take("bucket") {
            let (bucket, (), of) =
                (self.number()?, self.expect("out of")?, self.number::<u32>()? as usize);
            let on =
                self.after("on", |reader| reader.commas(Self::expression))?.unwrap_or_default();
            return match (1..=of).contains(&bucket) {
                true => Ok(Sample::Bucket { bucket, of, on }),
                false => Err(self.fault(format!("the buckets count from 1 to {of}"))),
            };
        }
        let amount: f64 = self.number()?;
        match self.take_any(&["percent", "rows"]) {
            Some("rows") => Ok(Sample::Rows(amount as usize)),
            Some(_) => Ok(Sample::Percent(amount)),
            None => Err(self.expected("PERCENT or ROWS")),
        }
    }
}
