//! The CSV file that Kepware exports for one device. The tags are then read from Kepware's own
//! OPC UA server, which has applied the scaling.

use std::time::Duration;

use plantmesh_pubsub::BuiltInType;

use super::listing::{Item, Listing, Server, whole};
use super::sheet::{self, Lines};
use super::{NoteKind, Options};
use crate::diagnostic::{Problem, quoted};

pub const HEADER: [&str; 2] = ["Tag Name", "Address"];
const COLUMNS: [&str; 5] = ["Tag Name", "Data Type", "Scan Rate", "Scaling", "Scaled Data Type"];

pub fn read(text: &str, options: &Options, listing: &mut Listing) -> Result<(), Problem> {
    if options.endpoint.is_none() {
        return Err(Problem::new(
            "Kepware's CSV holds a driver's addresses, and names no server, channel or device",
            "add --endpoint opc.tcp://HOST:49320 --channel NAME --device NAME, with the names that \
             Kepware shows above the tags",
        ));
    }
    // Kepware's usual names are no safe guess: they could lead to another device's values.
    let [channel, device] =
        [("channel", &options.channel), ("device", &options.device)].map(|(part, name)| {
            name.clone().unwrap_or_else(|| {
                let placeholder = part.to_uppercase();
                let cause = format!(
                    "it does not name Kepware's {part}, so no tag can be read until you replace \
                 `{placeholder}` in the node ids, or import again with --{part} NAME"
                );
                listing.notes.add(NoteKind::Added, "the file", cause);
                placeholder
            })
        });
    let (header, rows) = sheet::rows(text, &HEADER);
    header.ignore_all_but(&COLUMNS, &mut listing.notes);
    let columns = COLUMNS.map(|heading| header.column(heading));
    let address = header.column("Address");
    let (mut lines, mut items) = (Lines::of(text), Vec::new());
    for row in rows {
        listing.count_tag()?;
        let (entry, notes) = (lines.entry(row.place), &mut listing.notes);
        let [name, raw_type, rate, scaling, scaled_type] = columns.map(|at| row.cell(at).0);
        let fault = match row.cell(address).0 {
            _ if name.is_empty() => Some("it has no `Tag Name`".to_owned()),
            _ if row.has(&HEADER) => Some("it repeats the header".to_owned()),
            "" => Some(format!("{} has no `Address`, so it is no tag", quoted(name))),
            _ => None,
        };
        if let Some(fault) = fault {
            notes.add(NoteKind::LeftOut, &entry, fault);
            continue;
        }
        let is_scaled = !scaling.is_empty() && !scaling.eq_ignore_ascii_case("none");
        let kind = if is_scaled { scaled_type } else { raw_type };
        let data_type = data_type(kind);
        if data_type.is_none() && !kind.is_empty() {
            notes.ignore(&entry, format!("the type {} is left to the server", quoted(kind)));
        }
        let sampling = whole(rate).map(|millis| Duration::from_millis(millis.into()));
        if sampling.is_none() && !rate.is_empty() {
            notes.ignore(&entry, "`Scan Rate` is no whole number of milliseconds");
        }
        let node = format!("ns=2;s={channel}.{device}.{name}");
        let name = Some(name.to_owned());
        items.push(Item { entry, name, node, data_type, sampling, ..Item::default() });
    }
    let (entry, name) = ("the file".into(), options.device.clone());
    listing.servers.push(Server { entry, name, items, ..Server::default() });
    Ok(())
}

/// An array has the type of its elements.
fn data_type(name: &str) -> Option<BuiltInType> {
    Some(match name.to_lowercase().trim_end_matches("array").trim_end() {
        "boolean" => BuiltInType::Boolean,
        "char" => BuiltInType::SByte,
        "byte" => BuiltInType::Byte,
        "short" => BuiltInType::Int16,
        "word" | "bcd" => BuiltInType::UInt16,
        "long" => BuiltInType::Int32,
        "dword" | "lbcd" => BuiltInType::UInt32,
        "llong" => BuiltInType::Int64,
        "qword" => BuiltInType::UInt64,
        "float" => BuiltInType::Float,
        "double" => BuiltInType::Double,
        "string" => BuiltInType::String,
        "date" => BuiltInType::DateTime,
        _ => return None,
    })
}
