//! The requests that tell what a PLC's types are.

use anyhow::{Result, ensure};
use opcua::client::Session;
use opcua::types::{
    self as ua, AttributeId, BrowseDescription, BrowseDirection, DataTypeDefinition,
    ReferenceDescription, ReferenceTypeId, StatusCode,
};
use plantmesh_core::types::{DataType, Definition, Field, Member};
use plantmesh_pubsub::NodeId;

use super::super::convert::{our_node_id, their_node_id};
use super::super::pace::Turns;
use super::super::subscription::{asks_for_less, read_namespaces};

pub const ITEMS_PER_REQUEST_MAX: usize = 200;

const ATTRIBUTES: [AttributeId; 3] =
    [AttributeId::BrowseName, AttributeId::IsAbstract, AttributeId::DataTypeDefinition];

/// Sends one request at a time, and smaller ones once the PLC has refused one as too large.
pub struct Asker<'a> {
    session: &'a Session,
    turns: &'a Turns,
    batch_size: usize,
    has_enumerations: Option<bool>,
}

impl<'a> Asker<'a> {
    pub fn new(session: &'a Session, turns: &'a Turns) -> Self {
        Self { session, turns, batch_size: ITEMS_PER_REQUEST_MAX, has_enumerations: None }
    }

    pub async fn namespaces(&self) -> Result<Vec<String>> {
        self.turns.take(read_namespaces(self.session)).await
    }

    /// Whether the PLC may have any of its own. If not, no Int32 tag needs a request.
    pub async fn has_enumerations(&mut self) -> Result<bool> {
        if let Some(known) = self.has_enumerations {
            return Ok(known);
        }
        let base = ua::DataTypeId::Enumeration.into();
        let asked = [along(base, BrowseDirection::Forward, ReferenceTypeId::HasSubtype)];
        let found = self.browse_pages(&asked).await?.remove(0);
        let is_own = |it: &ReferenceDescription| it.node_id.node_id.namespace != 0;
        let has_more = !found.continuation_point.is_null_or_empty();
        let may_have = has_more || found.references.iter().flatten().any(is_own);
        Ok(*self.has_enumerations.insert(may_have))
    }

    /// `None` for a type of which the PLC tells too little.
    pub async fn describe(&mut self, ids: &[NodeId]) -> Result<Vec<Option<DataType>>> {
        let (mut reads, mut browses) = (Vec::new(), Vec::new());
        for id in ids.iter().map(their_node_id) {
            reads.extend(ATTRIBUTES.map(|attribute| ua::ReadValueId::new(id.clone(), attribute)));
            browses.push(along(id.clone(), BrowseDirection::Inverse, ReferenceTypeId::HasSubtype));
            browses.push(along(id, BrowseDirection::Forward, ReferenceTypeId::HasEncoding));
        }
        let (mut attributes, references) = (self.read(&reads).await?, self.browse(&browses).await?);
        let answers = attributes.as_chunks_mut().0.iter_mut().zip(references.as_chunks().0);
        Ok(answers.map(|(attributes, references)| data_type(attributes, references)).collect())
    }

    /// The value of each attribute that the PLC has.
    pub async fn read(&mut self, items: &[ua::ReadValueId]) -> Result<Vec<Option<ua::Variant>>> {
        let session = self.session;
        let send = |batch| session.read(batch, ua::TimestampsToReturn::Neither, 0.0);
        let read = self.in_batches(items, send).await?;
        Ok(read.into_iter().map(|data| data.status().is_good().then_some(data.value)?).collect())
    }

    pub async fn browse(
        &mut self,
        items: &[BrowseDescription],
    ) -> Result<Vec<Vec<ReferenceDescription>>> {
        let pages = self.browse_pages(items).await?;
        Ok(pages.into_iter().map(|page| page.references.unwrap_or_default()).collect())
    }

    /// Only the first page for each item: a type has one parent and few encodings.
    async fn browse_pages(&mut self, items: &[BrowseDescription]) -> Result<Vec<ua::BrowseResult>> {
        let session = self.session;
        let pages = self.in_batches(items, |batch| session.browse(batch, 0, None)).await?;
        let points = pages.iter().map(|page| page.continuation_point.clone());
        let points: Vec<_> = points.filter(|point| !point.is_null_or_empty()).collect();
        if !points.is_empty() {
            // They end with the session at the latest.
            let _ = self.turns.take(session.browse_next(true, &points)).await;
        }
        Ok(pages)
    }

    /// One answer for each item. It is the default where the PLC can never give one.
    async fn in_batches<'i, Item, Answer: Default, Sent>(
        &mut self,
        items: &'i [Item],
        send: impl Fn(&'i [Item]) -> Sent,
    ) -> Result<Vec<Answer>>
    where
        Sent: Future<Output = Result<Vec<Answer>, ua::Error>>,
    {
        let mut answers = Vec::with_capacity(items.len());
        while answers.len() < items.len() {
            let end = items.len().min(answers.len() + self.batch_size);
            let batch = &items[answers.len()..end];
            match self.turns.take(send(batch)).await {
                Ok(more) => {
                    ensure!(more.len() == batch.len(), "it gave the wrong number of results");
                    answers.extend(more);
                }
                Err(error) if asks_for_less(error.status()) && batch.len() > 1 => {
                    self.batch_size = batch.len() / 2;
                }
                Err(error) if is_lasting(error.status()) => {
                    answers.resize_with(end, Answer::default)
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(answers)
    }
}

fn is_lasting(status: StatusCode) -> bool {
    status == StatusCode::BadServiceUnsupported || status == StatusCode::BadResponseTooLarge
}

pub fn along(
    node_id: ua::NodeId,
    browse_direction: BrowseDirection,
    reference: ReferenceTypeId,
) -> BrowseDescription {
    BrowseDescription {
        node_id,
        browse_direction,
        reference_type_id: reference.into(),
        include_subtypes: false,
        node_class_mask: 0,
        result_mask: ua::BrowseResultMask::BrowseName as u32,
    }
}

fn data_type(
    [name, is_abstract, definition]: &mut [Option<ua::Variant>; 3],
    [parents, encodings]: &[Vec<ReferenceDescription>; 2],
) -> Option<DataType> {
    let Some(ua::Variant::QualifiedName(name)) = name else { return None };
    let mut parent = parents.first().map(|it| it.node_id.node_id.clone());
    let binary = encodings.iter().find(|it| it.browse_name.name.as_ref() == "Default Binary");
    let mut encoding = binary.map(|it| it.node_id.node_id.clone());
    let definition = match definition.take() {
        Some(ua::Variant::ExtensionObject(it)) => {
            DataTypeDefinition::from_extension_object(it).ok()
        }
        _ => None,
    };
    let definition = definition.map(|definition| match definition {
        DataTypeDefinition::Structure(structure) => {
            // Not every PLC has references in both directions.
            parent.get_or_insert(structure.base_data_type);
            encoding.get_or_insert(structure.default_encoding_id);
            let fields = structure.fields.iter().flatten().map(field).collect();
            Definition::Structure { kind: structure.structure_type as i32, fields }
        }
        DataTypeDefinition::Enum(enumeration) => {
            Definition::Enumeration(enumeration.fields.iter().flatten().map(member).collect())
        }
    });
    Some(DataType {
        name: name.name.as_ref().into(),
        parent: our_node_id(&parent.filter(|id| !id.is_null())?),
        is_abstract: *is_abstract == Some(true.into()),
        encoding: encoding.filter(|id| id.namespace != 0).as_ref().map(our_node_id),
        definition,
    })
}

fn field(field: &ua::StructureField) -> Field {
    Field {
        name: field.name.as_ref().into(),
        description: field.description.text.as_ref().into(),
        data_type: our_node_id(&field.data_type),
        value_rank: field.value_rank,
        dimensions: field.array_dimensions.clone(),
        string_length_max: field.max_string_length,
        is_optional: field.is_optional,
    }
}

fn member(member: &ua::EnumField) -> Member {
    Member {
        name: member.name.as_ref().into(),
        display_name: member.display_name.text.as_ref().into(),
        description: member.description.text.as_ref().into(),
        value: member.value,
    }
}
