//! The grammar of expressions.

use datafusion::sql::sqlparser::tokenizer::Token;
use kerf_protocol::Result;
use kerf_scan::Type;

use super::reader::{DEPTH_MAX, Reader};
use super::syntax::{Call, Expr, ExprKind, Frame, Location, Order, Window};

const NOT: usize = 2;
const COMPARISON: usize = 3;
/// The operators between two values, from those that bind least to those that bind most.
const LEVELS: [&[&str]; 10] = [
    &["or"],
    &["and"],
    &[],
    &["=", "==", "<=>", "<>", "<=", "<", ">=", ">"],
    &["|"],
    &["&"],
    &["||"],
    &["+", "-"],
    &["*", "/", "%", "div"],
    &["^"],
];
const NUMBER_SUFFIXES: [&str; 5] = ["y", "s", "l", "d", "bd"];
const INTERVAL_UNITS: [&str; 7] = ["year", "month", "week", "day", "hour", "minute", "second"];

impl Reader<'_> {
    pub fn expression(&mut self) -> Result<Expr> {
        self.operation(0)
    }

    fn node(&self, kind: ExprKind, at: Location) -> Result<Expr> {
        let below = match &kind {
            ExprKind::Call(call) => call.arguments.iter().map(|argument| argument.height).max(),
            ExprKind::Member(inner, _) | ExprKind::Cast(inner, _) | ExprKind::InQuery(inner, _) => {
                Some(inner.height)
            }
            _ => None,
        };
        let height = below.map_or(0, |below| below + 1);
        if height > DEPTH_MAX { Err(self.too_deep()) } else { Ok(Expr { kind, at, height }) }
    }

    fn call(&self, name: &str, arguments: Vec<Expr>, at: Location) -> Result<Expr> {
        self.node(
            ExprKind::Call(Call { name: name.to_owned(), arguments, distinct: false, over: None }),
            at,
        )
    }

    /// Of the operators at this level and above.
    fn operation(&mut self, level: usize) -> Result<Expr> {
        let at = self.place();
        if level == LEVELS.len() {
            return self.signed();
        } else if level == NOT && self.take_any(&["not", "!"]).is_some() {
            let operand = self.nested(|reader| reader.operation(NOT))?;
            return self.call("not", vec![operand], at);
        }
        let mut left = self.operation(level + 1)?;
        loop {
            let at = self.place();
            left = if let Some(operator) = self.take_any(LEVELS[level]) {
                let right = self.operation(level + 1)?;
                self.call(operator, vec![left, right], at)?
            } else if level == COMPARISON
                && ["is", "not", "in", "between", "like", "rlike", "regexp"]
                    .iter()
                    .any(|word| self.sees(word))
            {
                self.predicate(left)?
            } else {
                return Ok(left);
            };
        }
    }

    fn predicate(&mut self, subject: Expr) -> Result<Expr> {
        let (at, is, mut negated) = (self.place(), self.take("is"), self.take("not"));
        let operand = |reader: &mut Self| reader.operation(COMPARISON + 1);
        let test = if is && self.take("distinct from") {
            negated = !negated;
            let other = operand(self)?;
            self.call("<=>", vec![subject, other], at)
        } else if is && (self.sees("true") || self.sees("false")) {
            let truth = self.primary()?;
            self.call("<=>", vec![subject, truth], at)
        } else if is {
            self.expect("null")?;
            self.call("isnull", vec![subject], at)
        } else if self.take("between") {
            let (low, (), high) = (operand(self)?, self.expect("and")?, operand(self)?);
            self.call("between", vec![subject, low, high], at)
        } else if let Some(operator) = self.take_any(&["like", "rlike", "regexp"]) {
            let pattern = operand(self)?;
            self.call(operator, vec![subject, pattern], at)
        } else {
            self.expect("in")?;
            if self.sees_subquery() {
                let query = self.in_parentheses(Self::query)?;
                self.node(ExprKind::InQuery(subject.into(), query.into()), at)
            } else {
                let list = self.list(Self::expression)?;
                self.call("in", [subject].into_iter().chain(list).collect(), at)
            }
        }?;
        if negated { self.call("not", vec![test], at) } else { Ok(test) }
    }

    fn sees_subquery(&self) -> bool {
        ["( select", "( with", "( from"].iter().any(|start| self.sees(start))
    }

    fn signed(&mut self) -> Result<Expr> {
        let at = self.place();
        if let Some(sign) = self.take_any(&["-", "+", "~"]) {
            let operand = self.nested(Self::signed)?;
            return self.call(sign, vec![operand], at);
        }
        let mut value = self.primary()?;
        loop {
            value = if self.take("[") {
                let key = self.nested(Self::expression)?;
                self.expect("]")?;
                self.call("[]", vec![value, key], at)?
            } else if let ExprKind::Name(table) = &value.kind
                && self.take(". *")
            {
                return self.node(ExprKind::Star(Some(table.clone())), at);
            } else if let Some(member) = self.after(".", Self::name)? {
                self.node(ExprKind::Member(value.into(), member), at)?
            } else {
                return Ok(value);
            };
        }
    }

    fn primary(&mut self) -> Result<Expr> {
        let at = self.place();
        let next_is_string = matches!(self.peek(1), Token::SingleQuotedString(_));
        let kind = match self.peek(0).clone() {
            Token::SingleQuotedString(_) => ExprKind::Text(self.string()?),
            Token::Number(digits, is_long) => {
                self.advance();
                let has_letters = self.touches_previous()
                    && matches!(self.peek(0), Token::Word(_))
                    && !self.sees_clause_word();
                match if has_letters { self.name()? } else { "l".repeat(is_long.into()) } {
                    letters if has_letters && !NUMBER_SUFFIXES.contains(&letters.as_str()) => {
                        ExprKind::Name(digits + &letters)
                    }
                    suffix => ExprKind::Number(digits, suffix),
                }
            }
            _ if self.take("*") => ExprKind::Star(None),
            _ if self.take("null") => ExprKind::Null,
            _ if let Some(word) = self.take_any(&["true", "false"]) => {
                ExprKind::Boolean(word == "true")
            }
            _ if self.sees_subquery() => {
                ExprKind::Subquery(self.in_parentheses(Self::query)?.into())
            }
            Token::LParen => {
                let mut items = self.list(Self::expression)?;
                return if items.len() == 1 {
                    Ok(items.remove(0))
                } else {
                    self.call("struct", items, at)
                };
            }
            _ if self.take("case") => return self.nested(|reader| reader.case(at)),
            _ if self.take("exists") => ExprKind::Exists(self.in_parentheses(Self::query)?.into()),
            _ if self.sees("cast (") => {
                self.advance();
                self.in_parentheses(|reader| {
                    let (value, (), kind) =
                        (reader.expression()?, reader.expect("as")?, reader.kind()?);
                    Ok(ExprKind::Cast(value.into(), kind))
                })?
            }
            _ if self.sees("extract (") => {
                self.advance();
                let (part, (), value) = self.in_parentheses(|reader| {
                    Ok((reader.name()?, reader.expect("from")?, reader.expression()?))
                })?;
                return self.call(
                    if part == "week" { "weekofyear" } else { &part },
                    vec![value],
                    at,
                );
            }
            _ if next_is_string && let Some(word) = self.take_any(&["date", "timestamp"]) => {
                ExprKind::Cast(
                    self.primary()?.into(),
                    if word == "date" { Type::Date } else { Type::Timestamp },
                )
            }
            _ if self.sees("interval")
                && (next_is_string
                    || matches!(self.peek(1), Token::Number(..) | Token::LParen)) =>
            {
                self.advance();
                return self.nested(|reader| reader.interval(at));
            }
            Token::Word(_)
                if *self.peek(1) == Token::LParen
                    && !["select", "from", "where", "and", "or"]
                        .iter()
                        .any(|word| self.sees(word)) =>
            {
                let name = self.name()?;
                let (distinct, arguments) = self.in_parentheses(|reader| {
                    let distinct = !reader.take("all") && reader.take("distinct");
                    let mut arguments = if reader.sees(")") {
                        Vec::new()
                    } else {
                        reader.commas(Self::expression)?
                    };
                    for word in ["from", "for"].into_iter().filter(|_| name == "substring") {
                        arguments.extend(reader.after(word, Self::expression)?);
                    }
                    Ok((distinct, arguments))
                })?;
                let over = self.after("over", Self::window)?.map(Box::new);
                ExprKind::Call(Call { name, arguments, distinct, over })
            }
            _ if let Some(name) = self.take_any(&["current_date", "current_timestamp"]) => {
                return self.call(name, Vec::new(), at);
            }
            Token::Word(_) if !self.sees_clause_word() => ExprKind::Name(self.name()?),
            _ => return Err(self.expected("an expression")),
        };
        self.node(kind, at)
    }

    /// `when` has conditions and `case` a subject first. Both end in the value for ELSE.
    fn case(&mut self, at: Location) -> Result<Expr> {
        let mut arguments =
            Vec::from_iter((!self.sees("when")).then(|| self.expression()).transpose()?);
        let name = if arguments.is_empty() { "when" } else { "case" };
        while arguments.len() < 2 || self.sees("when") {
            for word in ["when", "then"] {
                self.expect(word)?;
                arguments.push(self.expression()?);
            }
        }
        arguments
            .push(self.after("else", Self::expression)?.unwrap_or(self.node(ExprKind::Null, at)?));
        self.expect("end")?;
        self.call(name, arguments, at)
    }

    fn interval(&mut self, at: Location) -> Result<Expr> {
        let amount = self.primary()?;
        let unit = |reader: &mut Self| {
            let known = INTERVAL_UNITS
                .iter()
                .find(|unit| reader.take(unit) || reader.take(&format!("{unit}s")));
            known.copied().ok_or_else(|| reader.expected("a unit such as DAY"))
        };
        let unit = match (unit(self)?, self.after("to", unit)?) {
            (unit, None) => unit.to_owned(),
            (first, Some(last)) => format!("{first} to {last}"),
        };
        self.call("interval", vec![amount, self.node(ExprKind::Text(unit), at)?], at)
    }

    pub fn order(&mut self) -> Result<Order> {
        let (expr, ascending) =
            (self.expression()?, self.take_any(&["asc", "desc"]) != Some("desc"));
        let nulls_first = self
            .take_any(&["nulls first", "nulls last"])
            .map_or(ascending, |words| words == "nulls first");
        Ok(Order { expr, ascending, nulls_first })
    }

    /// ORDER BY, DISTRIBUTE BY and their kin, in a query or a window.
    pub fn arrangement(&mut self) -> Result<(Vec<Expr>, Vec<Order>)> {
        if let Some(keys) = self.after("cluster by", |reader| reader.commas(Self::order))? {
            return Ok((keys.iter().map(|key| key.expr.clone()).collect(), keys));
        }
        let keys = self
            .take_any(&["distribute by", "partition by"])
            .map(|_| self.commas(Self::expression));
        let keys = keys.transpose()?.unwrap_or_default();
        let order = self.take_any(&["order by", "sort by"]).map(|_| self.commas(Self::order));
        Ok((keys, order.transpose()?.unwrap_or_default()))
    }

    pub fn window(&mut self) -> Result<Window> {
        if !self.sees("(") {
            return Ok(Window { base: Some(self.name()?), ..Window::default() });
        }
        self.in_parentheses(|reader| {
            let is_named =
                !["partition by", "rows", "range"].iter().any(|words| reader.sees(words));
            let base = if is_named { reader.alias()? } else { None };
            let (partition, order) = reader.arrangement()?;
            let Some(unit) = reader.take_any(&["rows", "range"]) else {
                return Ok(Window { base, partition, order, frame: None });
            };
            let (start, end) = match reader.take("between") {
                true => (
                    reader.frame_bound("preceding")?,
                    reader.expect("and").and_then(|()| reader.frame_bound("following"))?,
                ),
                false => (reader.frame_bound("preceding")?, Some(0)),
            };
            if start.zip(end).is_some_and(|(start, end)| start > end) {
                return Err(reader.fault("the window's frame ends before it starts"));
            }
            Ok(Window {
                base,
                partition,
                order,
                frame: Some(Frame { in_rows: unit == "rows", start, end }),
            })
        })
    }

    fn frame_bound(&mut self, unbounded: &str) -> Result<Option<i64>> {
        if self.take("current row") {
            return Ok(Some(0));
        } else if self.take("unbounded") {
            return self.expect(unbounded).map(|()| None);
        }
        let distance = i64::from(self.number::<u32>()?);
        if self.take("preceding") {
            Ok(Some(-distance))
        } else {
            self.expect("following").map(|()| Some(distance))
        }
    }
}
