//! Which of a PLC's types to ask for, and what to call them.

use std::collections::{BTreeMap, BTreeSet};

use plantmesh_pubsub::{BuiltInType, Identifier, NodeId};
use sha2::{Digest, Sha256};

use super::{
    DEPTH_MAX, DataType, Definition, FIELDS_MAX, NAMESPACE, SourceTypes, TYPES_MAX, standard,
    standard_number,
};

const STRUCTURE: u32 = BuiltInType::ExtensionObject as u32;
const ENUMERATION: u32 = 29;

type Fingerprint = [u8; 8];

/// The types of one connection, by the PLC's ids.
pub struct Registry {
    source: String,
    pub(super) namespaces: Vec<String>,
    /// `None` is a type that the PLC does not describe.
    types: BTreeMap<NodeId, Option<DataType>>,
    /// The fingerprint at index n covers the type's dependencies to a depth of n.
    fingerprints: BTreeMap<NodeId, Vec<Fingerprint>>,
    /// Our id for each encoding that needs no more questions.
    encodings: BTreeMap<NodeId, NodeId>,
    field_count: usize,
}

/// Follows some types to all that they depend on, one level at a time.
#[derive(Default)]
pub struct Survey {
    found: BTreeMap<NodeId, Option<DataType>>,
    wanted: BTreeSet<NodeId>,
    depth: usize,
    field_count: usize,
}

impl Survey {
    pub fn want(&mut self, id: &NodeId) {
        if id.namespace != 0 {
            self.wanted.insert(id.clone());
        }
    }

    /// The types to describe next. None are left when the survey is complete or at its limits.
    pub fn next_level(&mut self, registry: &Registry) -> Vec<NodeId> {
        self.depth += 1;
        self.field_count = self.field_count.max(registry.field_count);
        let room = match self.depth <= DEPTH_MAX {
            true => TYPES_MAX.saturating_sub(registry.types.len() + self.found.len()),
            false => 0,
        };
        let is_new = |id: &NodeId| !registry.types.contains_key(id) && !self.found.contains_key(id);
        std::mem::take(&mut self.wanted).into_iter().filter(is_new).take(room).collect()
    }

    pub fn add(&mut self, id: NodeId, mut described: Option<DataType>) {
        if let Some(data_type) = &mut described {
            let count = match &data_type.definition {
                Some(Definition::Enumeration(members)) => members.len(),
                _ => data_type.fields().len(),
            };
            match self.field_count + count <= FIELDS_MAX {
                true => self.field_count += count,
                false => data_type.definition = None,
            }
            data_type.dependencies().for_each(|id| self.want(id));
        }
        self.found.insert(id, described);
    }
}

impl Registry {
    pub(super) fn new(source: &str) -> Self {
        let (namespaces, types, fingerprints, encodings, field_count) = Default::default();
        Self { source: source.to_owned(), namespaces, types, fingerprints, encodings, field_count }
    }

    /// Names the surveyed types, and adds those that need a node of their own to `served`.
    pub(super) fn add(&mut self, survey: Survey, served: &mut SourceTypes) {
        let new: Vec<_> = survey.found.keys().cloned().collect();
        self.field_count = self.field_count.max(survey.field_count);
        self.types.extend(survey.found);
        // All that a type depends on must be described before it can have a fingerprint.
        for id in &new {
            let is_whole = |it: &DataType| it.dependencies().all(|id| self.root(id).is_some());
            if !self.get(id).is_some_and(is_whole)
                && let Some(Some(data_type)) = self.types.get_mut(id)
            {
                data_type.definition = None;
            }
        }
        for depth in 0..=DEPTH_MAX {
            for id in &new {
                let fingerprint = self.fingerprint(id, depth);
                self.fingerprints.entry(id.clone()).or_default().push(fingerprint);
            }
        }
        for id in &new {
            let Some(ours) = self.our_type(id).filter(|ours| ours.namespace != 0) else { continue };
            let Some(translated) = self.translate(id) else { continue };
            let theirs = self.get(id).and_then(|data_type| data_type.encoding.clone());
            self.encodings.extend(theirs.zip(translated.encoding.clone()));
            served.insert(ours, translated);
        }
    }

    /// What we call a type. One that merely renames a built-in type becomes that type, which every
    /// client knows.
    pub(super) fn our_type(&self, id: &NodeId) -> Option<NodeId> {
        if id.namespace == 0 {
            return Some(id.clone());
        }
        match self.root(id)? {
            ENUMERATION if self.get(id)?.definition.is_none() => {
                Some(standard(BuiltInType::Int32 as u32))
            }
            root if root < ENUMERATION && root != STRUCTURE => Some(standard(root)),
            _ => Some(self.name(id, self.layout(id))),
        }
    }

    /// What we call the type id of a value.
    pub(super) fn our_encoding(&self, id: &NodeId) -> NodeId {
        self.encodings.get(id).cloned().unwrap_or_else(|| self.name(id, None))
    }

    /// Whether asking the PLC could change [`Registry::our_encoding`].
    pub(super) fn is_open(&self, encoding: &NodeId) -> bool {
        encoding.namespace != 0
            && !self.encodings.contains_key(encoding)
            && self.encodings.len() < TYPES_MAX
    }

    /// Leaves an encoding opaque, unless a type has claimed it.
    pub(super) fn close(&mut self, encoding: NodeId) {
        let ours = self.our_encoding(&encoding);
        self.encodings.insert(encoding, ours);
    }

    fn get(&self, id: &NodeId) -> Option<&DataType> {
        self.types.get(id)?.as_ref()
    }

    /// The nearest standard type among `id` and its ancestors.
    fn root(&self, id: &NodeId) -> Option<u32> {
        let lineage = std::iter::successors(Some(id), |id| Some(&self.get(id)?.parent));
        lineage.take(DEPTH_MAX + 1).find_map(standard_number)
    }

    fn translate(&self, id: &NodeId) -> Option<DataType> {
        let mut data_type = self.get(id)?.clone();
        data_type.parent = match &mut data_type.definition {
            Some(Definition::Enumeration(_)) => standard(self.root(id)?),
            _ => self.our_type(&data_type.parent)?,
        };
        if let Some(Definition::Structure { fields, .. }) = &mut data_type.definition {
            for field in fields {
                field.data_type = self.our_type(&field.data_type)?;
            }
        }
        data_type.encoding = data_type.encoding.map(|it| self.name(&it, self.layout(id)));
        Some(data_type)
    }

    /// The fingerprint of a type that has a definition.
    fn layout(&self, id: &NodeId) -> Option<&Fingerprint> {
        self.get(id)?.definition.as_ref()?;
        self.fingerprints.get(id)?.last()
    }

    /// Builds on the depth before, so that a type may contain itself.
    fn fingerprint(&self, id: &NodeId, depth: usize) -> Fingerprint {
        let mut hash = Sha256::new();
        match depth.checked_sub(1) {
            None => hash.update(self.get(id).map(|it| self.outline(it)).unwrap_or_default()),
            Some(depth) => {
                let dependencies = self.get(id).into_iter().flat_map(DataType::dependencies);
                for id in dependencies.chain([id]) {
                    hash.update(self.fingerprints.get(id).map_or([0; 8], |all| all[depth]));
                }
            }
        }
        let digest = hash.finalize();
        std::array::from_fn(|index| digest[index])
    }

    /// All of one type that decides how its values read, and none of its comments.
    fn outline(&self, data_type: &DataType) -> String {
        let definition = match &data_type.definition {
            None => serde_json::Value::Null,
            Some(Definition::Enumeration(members)) => {
                members.iter().map(|it| serde_json::json!([it.name, it.value])).collect()
            }
            Some(Definition::Structure { kind, fields }) => {
                let fields = fields.iter().map(|it| {
                    (&it.name, self.portable(&it.data_type), it.value_rank, it.is_optional)
                });
                serde_json::json!([kind, fields.collect::<Vec<_>>()])
            }
        };
        let DataType { name, parent, is_abstract, .. } = data_type;
        serde_json::json!([name, self.portable(parent), is_abstract, definition]).to_string()
    }

    fn name(&self, id: &NodeId, layout: Option<&Fingerprint>) -> NodeId {
        if id.namespace == 0 {
            return id.clone();
        }
        let layout = layout.map(|it| hex::encode(it) + "/").unwrap_or_default();
        let text = format!("{}/{layout}{}", self.source, self.portable(id));
        NodeId { namespace: NAMESPACE, identifier: Identifier::String(text) }
    }

    /// The id as text, with the namespace's URI for its index.
    fn portable(&self, id: &NodeId) -> String {
        match self.namespaces.get(usize::from(id.namespace)).filter(|_| id.namespace != 0) {
            Some(uri) => {
                let uri = uri.replace('%', "%25").replace(';', "%3B");
                format!("nsu={uri};{}", NodeId { namespace: 0, ..id.clone() })
            }
            None => id.to_string(),
        }
    }
}
