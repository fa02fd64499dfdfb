//! Calls that make and take apart arrays, maps and structs.

use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::calls::unknown;
use super::{Binder, Value, types};

impl Binder<'_> {
    pub(super) fn collection_call(&self, name: &str, mut arguments: Vec<Value>) -> Result<Value> {
        let (first, count) =
            (arguments.first().map_or(Type::Void, |first| first.kind.clone()), arguments.len());
        Ok(match (name, count, &first) {
            ("array", ..) => self.array(arguments)?,
            ("struct", 1.., _) => {
                self.structure((1..).map(|place| format!("col{place}")).zip(arguments).collect())
            }
            ("named_struct", 2.., _) if count.is_multiple_of(2) => {
                let fields = arguments.as_chunks().0.iter().map(|[name, value]| {
                    Ok((name.constant_text("a field's name")?.to_lowercase(), value.clone()))
                });
                self.structure(fields.collect::<Result<_>>()?)
            }
            ("map", _, key) if count.is_multiple_of(2) && !key.is_nested() => {
                let part = |start| {
                    types::common_of(&Vec::from_iter(
                        arguments.iter().skip(start).step_by(2).cloned(),
                    ))
                };
                let kind = Type::map(part(0)?, part(1)?);
                let entry = kind.item().unwrap_or(Type::Void);
                let entries = arguments.as_chunks::<2>().0.iter().map(|pair| {
                    self.structure(
                        ["key", "value"].map(str::to_owned).into_iter().zip(pair.clone()).collect(),
                    )
                });
                self.kernel(
                    "$map",
                    vec![self.kernel(
                        "$array",
                        self.cast_all(entries, &entry)?,
                        Type::array(entry),
                    )],
                    kind,
                )
            }
            ("str_to_map", 1..=3, _) => self.kernel(
                "$str_to_map",
                self.cast_all(arguments, &Type::String)?,
                Type::map(Type::String, Type::String),
            ),
            ("[]", 2, Type::Array(item)) => self.kernel(
                "$element",
                vec![arguments.remove(0), self.cast(arguments.remove(0), &Type::BigInt)?],
                (**item).clone(),
            ),
            ("[]", 2, Type::Map(key, value)) => {
                let key = if types::converts(&arguments[1].kind, key) && key.is_text() {
                    Type::String
                } else {
                    types::comparable(key, &arguments[1].kind)?
                };
                let map =
                    self.cast(arguments.remove(0), &Type::map(key.clone(), (**value).clone()))?;
                self.kernel(
                    "$lookup",
                    vec![map, self.cast(arguments.remove(0), &key)?],
                    (**value).clone(),
                )
            }
            ("array_contains", 2, Type::Array(item)) => {
                let item = types::comparable(item, &arguments[1].kind)?;
                let list = self.cast(arguments.remove(0), &Type::array(item.clone()))?;
                self.kernel(
                    "$contains",
                    vec![list, self.cast(arguments.remove(0), &item)?],
                    Type::Boolean,
                )
            }
            ("size", 1, Type::Void) => Value::int(-1),
            ("size", 1, Type::Array(_) | Type::Map(..)) => {
                self.kernel("$size", arguments, Type::Int)
            }
            ("sort_array", 1, Type::Array(_)) => self.kernel("$sort", arguments, first),
            ("map_keys" | "map_values", 1, Type::Map(..)) => {
                let entries =
                    arguments.remove(0).with_kind(Type::array(first.item().unwrap_or(Type::Void)));
                let parts =
                    self.field(entries, if name == "map_keys" { "key" } else { "value" })?;
                self.kernel("$or_empty", vec![parts.clone()], parts.kind)
            }
            _ => return Err(unknown(name, &arguments)),
        })
    }

    pub(super) fn array(&self, items: Vec<Value>) -> Result<Value> {
        self.unify(items).map(|(items, item)| self.kernel("$array", items, Type::array(item)))
    }

    pub(super) fn structure(&self, fields: Vec<(String, Value)>) -> Value {
        let kind = Type::Struct(
            fields.iter().map(|(name, value)| (name.clone(), value.kind.clone())).collect(),
        );
        self.kernel("$struct", fields.into_iter().map(|(_, value)| value).collect(), kind)
    }

    /// Of a struct, or of each struct in an array.
    pub(super) fn field(&self, owner: Value, name: &str) -> Result<Value> {
        let is_array = matches!(owner.kind, Type::Array(_));
        let found = match &owner.kind.item().filter(|_| is_array).unwrap_or(owner.kind.clone()) {
            Type::Struct(fields) => fields
                .iter()
                .zip(0..)
                .find(|((known, _), _)| known == name)
                .map(|((_, kind), place)| (kind.clone(), place)),
            _ => None,
        };
        let (kind, place) =
            found.ok_or_else(|| Error::invalid(format!("{} has no field {name}", owner.kind)))?;
        Ok(match is_array {
            true => self.kernel("$fields", vec![owner, Value::int(place)], Type::array(kind)),
            false => self.kernel("$field", vec![owner, Value::int(place)], kind),
        })
    }
}
