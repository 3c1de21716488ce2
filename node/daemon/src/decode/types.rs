//! The value of `--types`.

use std::str::FromStr;

use plantmesh_pubsub::FieldMetaData;

/// The fields of each DataSetMessage. A single list may also cover several.
#[derive(Clone, Debug, Default)]
pub struct Types(pub Vec<Vec<FieldMetaData>>);

impl FromStr for Types {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let list = |text: &str| text.split(',').map(field).collect();
        text.split(['/', ';']).map(list).collect::<Result<_, _>>().map(Self)
    }
}

pub fn field(text: &str) -> Result<FieldMetaData, String> {
    let text = text.trim();
    let misspelt =
        || format!("{text:?} is not of the form Double, Float[], Float[8] or String(16)");
    let (name, mut rest) = text.split_at(text.find(['(', '[']).unwrap_or(text.len()));
    let mut field = FieldMetaData::new("", name.parse().map_err(|error| format!("{error}"))?);
    if let Some((limit, after)) = rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
        (field.max_string_length, rest) = (limit.parse().map_err(|_| misspelt())?, after);
    }
    while let Some((limit, after)) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        let limit = if limit.is_empty() { 0 } else { limit.parse().map_err(|_| misspelt())? };
        field.array_dimensions.push(limit);
        (field.value_rank, rest) = (field.array_dimensions.len() as i32, after);
    }
    if rest.is_empty() { Ok(field) } else { Err(misspelt()) }
}

/// A field as `--types` takes it.
pub fn spelling(field: &FieldMetaData) -> String {
    let mut text = field.built_in_type.to_string();
    if field.max_string_length != 0 {
        text += &format!("({})", field.max_string_length);
    }
    // A rank can come from the wire.
    for dimension in 0..field.value_rank.clamp(0, 32) as usize {
        text += &match field.array_dimensions.get(dimension) {
            None | Some(0) => "[]".into(),
            Some(limit) => format!("[{limit}]"),
        };
    }
    text
}
