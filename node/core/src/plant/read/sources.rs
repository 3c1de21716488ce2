//! `[[source]]` and its tags.

use plantmesh_pubsub::BuiltInType;
use toml::de::DeValue;

use super::{Reader, respelled};
use crate::diagnostic::{Collector, Place, Problem, Table, Value, is_typo_of, nearest, quoted};
use crate::plant::limits::TAGS_FILES_BYTES_MAX;
use crate::plant::rules::Item;
use crate::plant::{Security, Source, Tag, deadband, node_id, schema, tags_file, url};

impl Reader<'_, '_> {
    /// Also tells whether all its tags could be read.
    pub(super) fn source(&mut self, s: usize, table: &Table) -> (Source, bool) {
        let item = Item::Source(s);
        let error_count = self.errors.count();
        let mut tags = Vec::new();
        for tag in self.tables(table, "tags", &schema::TAG) {
            tags.push(self.tag(Item::Tag(s, tags.len()), &tag));
        }
        if let Some(file) = table.get("tags-file") {
            self.tags_file(s, file, &mut tags);
        }
        let complete = self.errors.count() == error_count
            && !table.is_misspelt("tags")
            && !table.is_misspelt("tags-file");
        if complete {
            self.places.insert((item, "tags"), table.place);
        }

        let defaults = Source::default();
        let mut text = |key| self.optional_text(item, table, key);
        let source = Source {
            backup_endpoint: text("backup-endpoint")
                .map(|url| respelled(&url, url::canonical_endpoint)),
            user: text("user"),
            password_secret: text("password-secret"),
            name: self.text(item, table, "name"),
            endpoint: respelled(&self.text(item, table, "endpoint"), url::canonical_endpoint),
            cell: self.cell(item, table),
            sampling: self.duration(item, table, "sampling").unwrap_or(defaults.sampling),
            security: self.value(item, table, "security", security).unwrap_or(defaults.security),
            deadband: self
                .value(item, table, "deadband", deadband)
                .filter(|text| text != deadband::NONE),
            queue_size: self.number(item, table, "queue-size", u32::MAX),
            tags,
        };
        (source, complete)
    }

    fn tag(&mut self, item: Item, table: &Table) -> Tag {
        Tag {
            name: self.text(item, table, "name"),
            node: respelled(&self.text(item, table, "node"), node_id::canonical),
            data_type: table
                .get("type")
                .and_then(|value| data_type(value.text(self.errors)?, value.place, self.errors)),
            deadband: self.value(item, table, "deadband", deadband),
        }
    }

    fn tags_file(&mut self, s: usize, file: Value, tags: &mut Vec<Tag>) {
        let Some(file_name) = file.text(self.errors) else { return };
        let bytes = match self.load(file_name) {
            Ok(bytes) => bytes,
            Err(problem) => return self.errors.report(file.place, problem),
        };
        tags_file::read(file_name, &bytes, self.errors, |[name, node, kind, band], errors| {
            let item = Item::Tag(s, tags.len());
            self.places.insert((item, "name"), name.1);
            self.places.insert((item, "node"), node.1);
            let deadband = (!band.0.is_empty()).then(|| {
                self.places.insert((item, "deadband"), band.1);
                respelled(band.0, deadband::canonical)
            });
            tags.push(Tag {
                name: name.0.to_owned(),
                node: respelled(node.0, node_id::canonical),
                data_type: if kind.0.is_empty() { None } else { data_type(kind.0, kind.1, errors) },
                deadband,
            });
        });
    }

    fn load(&mut self, file_name: &str) -> Result<Vec<u8>, Problem> {
        let too_large = || {
            let mib = TAGS_FILES_BYTES_MAX >> 20;
            Problem::new(format!("the tags files together exceed {mib} MiB"), "read fewer tags")
        };
        if self.tags_files_bytes_left == 0 {
            return Err(too_large());
        }
        let bytes = (self.read_file)(file_name).map_err(|error| {
            let cause = format!("cannot read {}: {error}", quoted(file_name));
            Problem::new(cause, "give its path from the folder of the plant file")
        })?;
        let left = self.tags_files_bytes_left.checked_sub(bytes.len());
        self.tags_files_bytes_left = left.unwrap_or(0);
        left.map(|_| bytes).ok_or_else(too_large)
    }
}

fn security(value: Value, errors: &mut Collector) -> Option<Security> {
    let name = value.text(errors)?;
    let security = Security::named(name);
    if security.is_none() {
        let cause = format!("{} is no value of `security`", quoted(name));
        errors.report(
            value.place,
            Problem::new(cause, r#"write "sign-and-encrypt", "sign" or "none""#),
        );
    }
    security
}

fn deadband(value: Value, errors: &mut Collector) -> Option<String> {
    let text = match value.toml {
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Integer(_) => value.number(errors)?.to_string(),
        other => {
            let cause = format!("`deadband` needs a number here, not this {}", other.type_str());
            let cure = "write it in the tag's own unit and without quotes, as in 0.5";
            errors.report(value.place, Problem::new(cause, cure));
            return None;
        }
    };
    Some(respelled(&text, deadband::canonical))
}

pub(super) fn data_type(name: &str, place: Place, errors: &mut Collector) -> Option<BuiltInType> {
    let data_type = name.parse().ok();
    if data_type.is_none() {
        let cure = match nearest(name, BuiltInType::ALL.map(BuiltInType::name)) {
            Some(meant) if is_typo_of(name, meant) => format!("did you mean `{meant}`?"),
            _ => "use one such as Boolean, Int16, Int32, Float, Double or String, or none".into(),
        };
        errors.report(place, Problem::new(format!("{} is no OPC UA type", quoted(name)), cure));
    }
    data_type
}
