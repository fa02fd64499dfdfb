//! A function as DataFusion calls it, and a call as the function sees it.

use std::any::Any;
use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

use chrono_tz::Tz;
use datafusion::arrow::array::{
    Array, ArrayAccessor, ArrayRef, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder,
    Date32Array, Date32Builder, Float64Array, Float64Builder, Int32Array, Int32Builder, Int64Array,
    Int64Builder, ListArray, ListBuilder, StringArray, StringBuilder, TimestampMicrosecondArray,
    TimestampMicrosecondBuilder, UInt32Array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;
use serde::{Deserialize, Serialize};

use crate::failure::carry;

/// A type of the arguments and results in a table of functions.
pub(super) trait Kind {
    type Array: 'static;
    type Builder: Default;
    fn kind() -> Type;
}

macro_rules! kinds {
    ($($name:ident: $array:ty, $builder:ty, $kind:expr;)*) => {$(
        pub(super) struct $name;

        impl Kind for $name {
            type Array = $array;
            type Builder = $builder;

            fn kind() -> Type {
                $kind
            }
        }
    )*};
}

kinds! {
    Text: StringArray, StringBuilder, Type::String;
    Bytes: BinaryArray, BinaryBuilder, Type::Binary;
    Truth: BooleanArray, BooleanBuilder, Type::Boolean;
    Int: Int32Array, Int32Builder, Type::Int;
    Long: Int64Array, Int64Builder, Type::BigInt;
    Double: Float64Array, Float64Builder, Type::Double;
    Day: Date32Array, Date32Builder, Type::Date;
    Time: TimestampMicrosecondArray, TimestampMicrosecondBuilder, Type::Timestamp;
    Texts: ListArray, ListBuilder<StringBuilder>, Type::array(Type::String);
}

/// A function with the types of one call. Executors get it whole, and need no registry.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bound {
    pub name: String,
    pub overload: usize,
    pub kinds: Vec<Type>,
    pub returns: Type,
    pub zone: Tz,
    /// Of `rand` with a seed.
    #[serde(skip)]
    pub state: AtomicU64,
}

pub struct Call<'a> {
    /// A constant has one row.
    arguments: Vec<ArrayRef>,
    pub rows: usize,
    pub bound: &'a Bound,
    failure: RefCell<Option<Error>>,
    compiled: RefCell<Option<(String, Rc<dyn Any>)>>,
}

/// An argument, which may have been left out.
pub(super) struct View<'a, A> {
    array: Option<&'a A>,
    row_mask: usize,
}

impl<'a, A> View<'a, A>
where
    &'a A: ArrayAccessor,
{
    #[inline(always)]
    pub fn get_or(
        &self,
        row: usize,
        default: Option<<&'a A as ArrayAccessor>::Item>,
    ) -> Option<<&'a A as ArrayAccessor>::Item> {
        let (Some(array), row) = (self.array, row & self.row_mask) else { return default };
        array.is_valid(row).then(|| array.value(row))
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<<&'a A as ArrayAccessor>::Item> {
        self.get_or(row, None)
    }
}

impl Call<'_> {
    pub(super) fn view<K: Kind>(&self, place: usize) -> View<'_, K::Array> {
        self.view_as(place)
    }

    pub(super) fn view_as<A: 'static>(&self, place: usize) -> View<'_, A> {
        let argument = self.arguments.get(place);
        View {
            array: argument
                .map(|array| array.as_any().downcast_ref().expect("the binder converts arguments")),
            row_mask: if argument.is_some_and(|array| array.len() == 1) { 0 } else { usize::MAX },
        }
    }

    /// An argument with a value for each row.
    pub(super) fn column(&self, place: usize) -> Result<ArrayRef> {
        match &self.arguments[place] {
            array if array.len() == self.rows => Ok(array.clone()),
            constant => {
                take(constant, &UInt32Array::from_value(0, self.rows), None).map_err(Error::invalid)
            }
        }
    }

    pub(super) fn columns(&self) -> Result<Vec<ArrayRef>> {
        (0..self.arguments.len()).map(|place| self.column(place)).collect()
    }

    /// An error fails the whole call, once its rows are done.
    pub(super) fn check<T>(&self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.failure.replace(self.failure.take().or(Some(error)))).ok()
    }

    /// What `compile` makes of a pattern, which is mostly the same in every row.
    pub(super) fn compiled<T: 'static>(
        &self,
        pattern: &str,
        compile: impl FnOnce(&str) -> Result<Rc<T>>,
    ) -> Option<Rc<T>> {
        let latest = &mut *self.compiled.borrow_mut();
        if latest.as_ref().is_none_or(|(known, _)| known != pattern) {
            self.failure.borrow().is_none().then_some(())?;
            *latest = Some((pattern.to_owned(), self.check(compile(pattern))?));
        }
        latest.as_ref()?.1.clone().downcast().ok()
    }
}

impl Bound {
    pub fn is_volatile(&self) -> bool {
        matches!(self.name.as_str(), "rand" | "uuid")
    }

    pub fn run(&self, arguments: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let function = super::overloads(&self.name).get(self.overload);
        let function = function.ok_or_else(|| {
            Error::invalid(format!("this node has no function {}; upgrade it", self.name))
        })?;
        let call = Call {
            arguments,
            rows,
            bound: self,
            failure: RefCell::default(),
            compiled: RefCell::default(),
        };
        let result = (function.body)(&call);
        call.failure.take().map_or(result, Err)
    }

    fn identity(&self) -> (&str, usize, &[Type], &Type) {
        (&self.name, self.overload, &self.kinds, &self.returns)
    }
}

impl ScalarUDFImpl for Bound {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        static SIGNATURES: LazyLock<[Signature; 2]> = LazyLock::new(|| {
            [Volatility::Immutable, Volatility::Volatile].map(Signature::user_defined)
        });
        &SIGNATURES[usize::from(self.is_volatile())]
    }

    fn coerce_types(&self, given: &[DataType]) -> PlanResult<Vec<DataType>> {
        Ok(given.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(self.returns.data_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let is_constant = !self.is_volatile()
            && call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let arguments = call
            .args
            .into_iter()
            .map(|argument| argument.into_array(1))
            .collect::<PlanResult<_>>()?;
        let result: Arc<dyn Array> =
            self.run(arguments, if is_constant { 1 } else { call.number_rows }).map_err(carry)?;
        Ok(if is_constant {
            ScalarValue::try_from_array(&result, 0)?.into()
        } else {
            result.into()
        })
    }
}

impl PartialEq for Bound {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Bound {}

impl Hash for Bound {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
