use plantmesh_pubsub::{Array, BuiltInType, DataValue, ExtensionBody, ExtensionObject};
use plantmesh_pubsub::{StatusCode, Value};

use super::*;

const URI: &str = "urn:example:press";

/// A PLC whose types are in one namespace. The encoding of type n is n + 100,000.
struct Plc {
    namespace: u16,
    types: BTreeMap<NodeId, DataType>,
    gate: Gate,
    served: SourceTypes,
}

impl Plc {
    fn new(namespace: u16) -> Self {
        let mut namespaces = vec![String::new(); namespace.into()];
        namespaces.push(URI.into());
        let (types, served) = Default::default();
        Self { namespace, types, gate: Gate::new("press", 10, namespaces), served }
    }

    /// Numbers below 100 are standard.
    fn id(&self, number: u32) -> NodeId {
        NodeId { namespace: if number < 100 { 0 } else { self.namespace }, ..standard(number) }
    }

    fn with(mut self, number: u32, parent: u32, field_types: &[u32]) -> Self {
        let field = |number: &u32| Field {
            name: format!("Field{number}"),
            description: String::new(),
            data_type: self.id(*number),
            value_rank: -1,
            dimensions: None,
            string_length_max: 0,
            is_optional: false,
        };
        let fields: Vec<_> = field_types.iter().map(field).collect();
        let data_type = DataType {
            name: format!("Type{number}"),
            parent: self.id(parent),
            is_abstract: false,
            encoding: Some(self.id(number + 100_000)),
            definition: (!fields.is_empty()).then_some(Definition::Structure { kind: 0, fields }),
        };
        self.types.insert(self.id(number), data_type);
        self
    }

    fn value(&self, number: u32) -> Value {
        let body = ExtensionBody::Binary(vec![1, 2, 3]);
        Value::ExtensionObject(ExtensionObject { type_id: self.id(number + 100_000), body }.into())
    }

    fn send(&mut self, index: usize, value: Value) -> Option<DataValue> {
        let mut batch = vec![(index, value.into())];
        self.gate.admit(&mut batch);
        batch.pop().map(|(_, data)| data)
    }

    /// Says that tag 0 is of this type.
    fn answer(&mut self, number: u32) -> Vec<(usize, DataValue)> {
        let mut answers = Answers { tags: vec![(0, self.id(number))], ..Answers::default() };
        answers.survey.want(&self.id(number));
        while let level @ [_, ..] = &answers.survey.next_level(self.gate.registry())[..] {
            level.iter().for_each(|id| answers.survey.add(id.clone(), self.types.get(id).cloned()));
        }
        self.gate.answered(self.gate.questions(), answers, &mut self.served)
    }

    /// The type id under which a value of this type leaves the gate.
    fn id_of_value(&mut self, number: u32) -> String {
        let passed = self.send(0, self.value(number)).filter(|data| data.status.is_good());
        type_id(&passed.unwrap_or_else(|| self.answer(number).remove(0).1))
    }
}

fn type_id(data: &DataValue) -> String {
    let Value::ExtensionObject(structure) = &data.value else { panic!("{data:?}") };
    assert_eq!(structure.body, ExtensionBody::Binary(vec![1, 2, 3]));
    structure.type_id.to_string()
}

fn opaque(number: u32) -> String {
    format!("ns={NAMESPACE};s=press/nsu={URI};i={}", number + 100_000)
}

#[test]
fn an_id_follows_the_layout_and_neither_the_index_nor_the_order_of_discovery() {
    let plc = |namespace, innermost| {
        (Plc::new(namespace).with(100, 22, &[100, 101]).with(101, 22, &[102])).with(
            102,
            22,
            &[innermost],
        )
    };
    let (mut first, mut moved) = (plc(2, 6), plc(5, 6));
    let id = first.id_of_value(100);
    assert_ne!(id, opaque(100));
    moved.id_of_value(102);
    assert_eq!(moved.id_of_value(100), id);
    assert_eq!(moved.served, first.served);
    assert_ne!(plc(2, 10).id_of_value(100), id, "an Int32 two levels down became a Float");
}

#[test]
fn only_structures_wait_and_only_their_latest_value() {
    let mut plc = Plc::new(2).with(100, 22, &[6]).with(101, 22, &[6]);
    assert_eq!(plc.send(1, Value::Double(1.0)), Some(Value::Double(1.0).into()));
    assert!(!plc.gate.has_questions());
    assert_eq!(plc.send(2, Value::Int32(1)), Some(Value::Int32(1).into()));
    assert_eq!([plc.send(0, plc.value(100)), plc.send(3, plc.value(100))], [None, None]);
    assert_eq!(plc.send(3, Value::Null), Some(Value::Null.into()));
    plc.send(4, plc.value(100));
    plc.gate.forget(4);
    assert_eq!(plc.answer(100).iter().map(|(index, _)| *index).collect::<Vec<_>>(), [0]);
    assert!(!plc.gate.has_questions());

    let mixed = Array::new(BuiltInType::Variant, Some(vec![plc.value(101)]), None).unwrap();
    let shown = plc.send(0, Value::Array(mixed.into())).unwrap();
    assert_eq!(shown.status, StatusCode::BAD_WAITING_FOR_INITIAL_DATA);
    assert_eq!(plc.gate.questions().encodings, [plc.id(100_101)].into());
}

#[test]
fn values_are_opaque_until_a_silent_plc_answers() {
    let mut plc = Plc::new(2).with(100, 22, &[6]);
    plc.send(0, plc.value(100));
    assert_eq!(type_id(&plc.gate.unanswered()[0].1), opaque(100));
    assert_eq!(plc.id_of_value(100), opaque(100));
    let expected = Plc::new(2).with(100, 22, &[6]).id_of_value(100);
    assert_eq!(type_id(&plc.answer(100)[0].1), expected);
}

#[test]
fn a_renamed_built_in_type_becomes_that_type() {
    let mut plc = Plc::new(2).with(100, 22, &[101, 103]).with(101, 102, &[]).with(102, 7, &[]);
    plc = plc.with(103, 29, &[]);
    plc.id_of_value(100);
    let served = plc.served.get(plc.served.of_tag(0).unwrap()).unwrap();
    assert!(served.dependencies().eq(&[7, 6, 22].map(standard)), "{served:?}");
    assert_eq!(plc.served.types.len(), 1);
}

#[test]
fn what_cannot_be_defined_is_opaque() {
    assert_eq!(Plc::new(2).id_of_value(100), opaque(100));
    assert_eq!(Plc::new(2).with(100, 22, &[]).id_of_value(100), opaque(100));
    assert_eq!(Plc::new(2).with(100, 22, &[101]).id_of_value(100), opaque(100));
    assert_eq!(Plc::new(2).with(100, 100, &[6]).id_of_value(100), opaque(100));
    assert_eq!(Plc::new(2).with(100, 22, &vec![6; FIELDS_MAX + 1]).id_of_value(100), opaque(100));
}

#[test]
fn a_survey_ends_at_its_limits() {
    let mut deep = (100..200).fold(Plc::new(2), |plc, number| plc.with(number, 22, &[number + 1]));
    deep.id_of_value(100);
    assert_eq!(deep.served.types.len(), DEPTH_MAX);

    let many: Vec<_> = (101..=101 + TYPES_MAX as u32).collect();
    let wide = many.iter().fold(Plc::new(2), |plc, number| plc.with(*number, 22, &[6]));
    let mut wide = wide.with(100, 22, &many);
    assert_eq!(wide.id_of_value(100), opaque(100));
    assert_eq!(wide.served.types.len(), TYPES_MAX);
}
