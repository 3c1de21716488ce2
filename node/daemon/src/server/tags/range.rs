//! Index ranges. async-opcua's own flatten a matrix, and panic inside a character.

use std::ops::Range;

use opcua::types::{Array, DataValue, NumericRange, StatusCode, Variant};

use super::value::status_only;

const NO_DATA: StatusCode = StatusCode::BadIndexRangeNoData;

pub fn slice(value: Variant, range: &NumericRange) -> Result<Variant, StatusCode> {
    let ranges = match range {
        NumericRange::None => return Ok(value),
        NumericRange::MultipleRanges(ranges) => ranges.as_slice(),
        single => std::slice::from_ref(single),
    };
    match (value, ranges) {
        (Variant::Array(array), _) => slice_array(*array, ranges).map(Variant::from),
        (Variant::String(text), [range]) => {
            let part = within(range, text.as_ref().chars().count())?;
            let characters = text.as_ref().chars().skip(part.start).take(part.len());
            Ok(characters.collect::<String>().into())
        }
        (bytes @ Variant::ByteString(_), [range]) => bytes.range_of(range),
        _ => Err(NO_DATA),
    }
}

/// async-opcua applies the range of a monitored item. This withholds what it would get wrong.
pub fn sliceable(data: DataValue, range: &NumericRange) -> DataValue {
    match &data.value {
        Some(value) if !suits_library(value, range) => status_only(NO_DATA),
        _ => data,
    }
}

fn suits_library(value: &Variant, range: &NumericRange) -> bool {
    match (value, range) {
        (_, NumericRange::None) => true,
        (_, NumericRange::MultipleRanges(_)) => false,
        (Variant::Array(array), _) => array.dimensions.as_ref().is_none_or(|all| all.len() < 2),
        (Variant::String(text), _) => text.as_ref().is_ascii(),
        (other, _) => matches!(other, Variant::ByteString(_)),
    }
}

fn slice_array(array: Array, ranges: &[NumericRange]) -> Result<Array, StatusCode> {
    let Array { value_type, values, dimensions } = array;
    let lengths = dimensions.unwrap_or_else(|| vec![values.len() as u32]);
    if lengths.len() != ranges.len() {
        return Err(NO_DATA);
    }
    let (mut offsets, mut kept) = (vec![0], Vec::new());
    for (range, length) in ranges.iter().zip(lengths) {
        let part = within(range, length as usize)?;
        let row = |outer: usize| part.clone().map(move |inner| outer * length as usize + inner);
        offsets = offsets.into_iter().flat_map(row).collect();
        kept.push(part.len() as u32);
    }
    let values = offsets.into_iter().filter_map(|offset| values.get(offset).cloned()).collect();
    Ok(Array { value_type, values, dimensions: Some(kept).filter(|kept| kept.len() > 1) })
}

/// A range may end beyond the data, but not begin there.
fn within(range: &NumericRange, length: usize) -> Result<Range<usize>, StatusCode> {
    let (first, last) = match *range {
        NumericRange::Index(index) => (index, index),
        NumericRange::Range(first, last) => (first, last),
        _ => return Err(StatusCode::BadIndexRangeInvalid),
    };
    let part = first as usize..length.min((last as usize).saturating_add(1));
    if part.is_empty() { Err(NO_DATA) } else { Ok(part) }
}

#[cfg(test)]
mod tests {
    use opcua::types::VariantScalarTypeId;

    use super::*;

    fn matrix(items: &[i32], lengths: [u32; 2]) -> Variant {
        let items = Vec::from_iter(items.iter().copied().map(Variant::from));
        Array::new_multi(VariantScalarTypeId::Int32, items, lengths).unwrap().into()
    }

    #[test]
    fn a_matrix_needs_a_range_for_each_dimension() {
        let part =
            |range: &str| slice(matrix(&[1, 2, 3, 4, 5, 6], [2, 3]), &range.parse().unwrap());
        assert_eq!(part("0:1,1:9"), Ok(matrix(&[2, 3, 5, 6], [2, 2])));
        assert_eq!(part("1,0"), Ok(matrix(&[4], [1, 1])));
        assert_eq!(["1", "2,0", "0,0,0"].map(part), [NO_DATA; 3].map(Err));
    }
}
