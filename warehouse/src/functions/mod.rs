//! The functions of HiveQL. A query reaches only those listed here, because DataFusion's others
//! share names with Hive's and give other answers.

mod convert;
mod java_regex;
mod operators;
mod strings;

use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::plan_err;
use datafusion::error::Result as PlanResult;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::prelude::SessionConfig;
use kerf_protocol::Result;

pub use self::convert::{TYPE_NAMES, convert, type_name};
pub use self::java_regex::{JavaRegex, required_literals};
pub use self::operators::HiveOperators;
pub use self::strings::{EXCERPTS, FIND, RLIKE};
use crate::failure::carry;

/// DataFusion's own, where they agree with Hive.
pub const BORROWED: [&str; 9] =
    ["abs", "coalesce", "length", "lower", "ltrim", "nvl", "rtrim", "trim", "upper"];
pub const AGGREGATES: [&str; 5] = ["avg", "count", "max", "min", "sum"];

static OURS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let all = strings::all().into_iter().chain(convert::casts());
    all.map(|function| Arc::new(ScalarUDF::from(function))).collect()
});

pub fn ours(name: &str) -> Option<Arc<ScalarUDF>> {
    OURS.iter().find(|function| function.name() == name).cloned()
}

pub fn exists(name: &str) -> bool {
    ours(name).is_some() || BORROWED.contains(&name) || AGGREGATES.contains(&name)
}

pub fn call(name: &'static str, arguments: Vec<Expr>) -> Expr {
    ours(name).expect("the planner calls only functions that exist").call(arguments)
}

/// A session that plans HiveQL's expressions, and decodes and runs them.
pub fn session(mut config: SessionConfig, runtime: Arc<RuntimeEnv>) -> SessionState {
    let options = config.options_mut();
    options.sql_parser.default_null_ordering = "nulls_min".to_owned();
    options.sql_parser.map_string_types_to_utf8view = false;
    // Scans bring their own parallelism, and dealing batches out would shuffle the lines.
    options.optimizer.enable_round_robin_repartition = false;
    // DataFusion asks for a store before each scan. Ours uses none, and this one hides the host's files.
    let url = datafusion::execution::object_store::ObjectStoreUrl::local_filesystem();
    runtime.register_object_store(url.as_ref(), Arc::new(object_store::memory::InMemory::new()));
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features();
    builder.scalar_functions().get_or_insert_default().extend(OURS.iter().cloned());
    builder.build()
}

type Body = Box<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync>;

/// A function that takes arguments of any type, and converts them itself by Hive's rules.
struct Function {
    name: String,
    arity: RangeInclusive<usize>,
    returns: DataType,
    /// Whether the second argument is a regex, to be checked before the job starts.
    takes_regex: bool,
    body: Body,
}

impl Function {
    fn new(
        name: &str,
        arity: RangeInclusive<usize>,
        returns: DataType,
        body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.to_owned(), arity, returns, takes_regex: false, body: Box::new(body) }
    }

    fn taking_regex(self) -> Self {
        Self { takes_regex: true, ..self }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(self.returns.clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> PlanResult<FieldRef> {
        if !self.arity.contains(&arguments.arg_fields.len()) {
            return plan_err!(
                "{} cannot take {} argument(s)",
                self.name,
                arguments.arg_fields.len()
            );
        }
        let pattern =
            arguments.scalar_arguments.get(1).and_then(|constant| (*constant)?.try_as_str()?);
        if let Some(pattern) = pattern.filter(|_| self.takes_regex) {
            JavaRegex::cached(pattern).map_err(carry)?;
        }
        Ok(Arc::new(Field::new(&self.name, self.returns.clone(), true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        Ok((self.body)(&arguments.collect::<PlanResult<Vec<_>>>()?).map_err(carry)?.into())
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
