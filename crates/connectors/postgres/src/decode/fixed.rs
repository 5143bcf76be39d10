//! Columns whose values all have one size.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BooleanArray, FixedSizeBinaryArray, Int32Array, Int64Array, PrimitiveArray, StructArray},
    buffer::{Buffer, NullBuffer},
    datatypes::{ArrowPrimitiveType, DataType},
};
use waybill_core::LogicalType;

use super::{Odd, Unfit, Values, shared, take, temporal};

const UUID_BYTES: usize = 16;

/// A field that must be `N` bytes long.
#[inline]
pub fn exactly<const N: usize>(field: &[u8]) -> Result<[u8; N], Unfit> {
    field.try_into().map_err(|_| Unfit::Garbled)
}

pub struct Primitives<T: ArrowPrimitiveType, F> {
    values: Vec<T::Native>,
    data_type: DataType,
    parse: F,
}

impl<T: ArrowPrimitiveType, F: Fn(&[u8]) -> Result<T::Native, Unfit>> Primitives<T, F> {
    pub fn new(data_type: DataType, parse: F) -> Self {
        Self { values: Vec::new(), data_type, parse }
    }
}

impl<T: ArrowPrimitiveType, F: Fn(&[u8]) -> Result<T::Native, Unfit> + Send> Values for Primitives<T, F> {
    #[inline]
    fn push(&mut self, field: &[u8]) -> Result<(), Unfit> {
        (self.parse)(field).map(|value| self.values.push(value))
    }

    fn push_blank(&mut self) {
        self.values.push(T::Native::default());
    }

    fn finish(&mut self, nulls: Option<NullBuffer>, _: &mut Vec<Odd>) -> Result<ArrayRef, Unfit> {
        let array = PrimitiveArray::<T>::try_new(take(&mut self.values).into(), nulls);
        shared(array.map(|array| array.with_data_type(self.data_type.clone())))
    }
}

#[derive(Default)]
pub struct Booleans(Vec<bool>);

impl Values for Booleans {
    #[inline]
    fn push(&mut self, field: &[u8]) -> Result<(), Unfit> {
        exactly(field).map(|[byte]| self.0.push(byte != 0))
    }

    fn push_blank(&mut self) {
        self.0.push(false);
    }

    fn finish(&mut self, nulls: Option<NullBuffer>, _: &mut Vec<Odd>) -> Result<ArrayRef, Unfit> {
        Ok(Arc::new(BooleanArray::new(take(&mut self.0).into(), nulls)))
    }
}

#[derive(Default)]
pub struct Uuids(Vec<[u8; UUID_BYTES]>);

impl Values for Uuids {
    #[inline]
    fn push(&mut self, field: &[u8]) -> Result<(), Unfit> {
        exactly(field).map(|uuid| self.0.push(uuid))
    }

    fn push_blank(&mut self) {
        self.0.push([0; UUID_BYTES]);
    }

    fn finish(&mut self, nulls: Option<NullBuffer>, _: &mut Vec<Odd>) -> Result<ArrayRef, Unfit> {
        let bytes = Buffer::from_vec(take(&mut self.0).into_flattened());
        shared(FixedSizeBinaryArray::try_new(UUID_BYTES as i32, bytes, nulls))
    }
}

pub struct Intervals {
    values: Vec<temporal::Interval>,
    can_be_infinite: bool,
}

impl Intervals {
    pub fn new(can_be_infinite: bool) -> Self {
        Self { values: Vec::new(), can_be_infinite }
    }
}

impl Values for Intervals {
    fn push(&mut self, field: &[u8]) -> Result<(), Unfit> {
        temporal::interval(field, self.can_be_infinite).map(|interval| self.values.push(interval))
    }

    fn push_blank(&mut self) {
        self.values.push(temporal::Interval::default());
    }

    fn finish(&mut self, nulls: Option<NullBuffer>, _: &mut Vec<Odd>) -> Result<ArrayRef, Unfit> {
        let members: Vec<ArrayRef> = vec![
            Arc::new(Int32Array::from_iter_values(self.values.iter().map(|interval| interval.months))),
            Arc::new(Int32Array::from_iter_values(self.values.iter().map(|interval| interval.days))),
            Arc::new(Int64Array::from_iter_values(self.values.iter().map(|interval| interval.micros))),
        ];
        self.values.clear();
        shared(StructArray::try_new(LogicalType::interval_fields(), members, nulls))
    }
}
