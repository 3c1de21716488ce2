//! Which names are safe in `source/tag`, in lease keys and on a terminal.

use super::limits::{NAME_CHARS_MAX, TAG_NAME_CHARS_MAX};
use crate::diagnostic::{Problem, is_hidden, quoted};

/// For a source, publisher, group, writer or cell.
pub fn check_name(name: &str) -> Result<(), Problem> {
    let cure = "use letters, digits, `-`, `_` and `.`, and start with a letter or digit";
    let allowed = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
    check(name, NAME_CHARS_MAX, allowed, cure)?;
    if !name.starts_with(char::is_alphanumeric) {
        return Err(Problem::new(format!("the name {} starts with a sign", quoted(name)), cure));
    }
    Ok(())
}

/// Wider, since tags bring their names from the PLC: `DB1.Motor[3].Speed`, `Oven °C`.
pub fn check_tag_name(name: &str) -> Result<(), Problem> {
    let cure = "a tag's name may hold anything visible but `/` and `*`; use `.` or `_` there";
    check(name, TAG_NAME_CHARS_MAX, |c| !is_hidden(c) && !matches!(c, '/' | '*'), cure)
}

pub fn check_publisher_id(id: &str) -> Result<(), Problem> {
    check(id, TAG_NAME_CHARS_MAX, |c| !is_hidden(c), "use visible characters only")
}

pub fn check_user(name: &str) -> Result<(), Problem> {
    check(name, TAG_NAME_CHARS_MAX, |c| !is_hidden(c), "use visible characters only")
}

pub fn check_application_uri(uri: &str) -> Result<(), Problem> {
    let cure = "copy the application URI from the caller's certificate, as in urn:plant:scada";
    check(uri, TAG_NAME_CHARS_MAX, |c| !is_hidden(c) && c != '*', cure)
}

pub fn check_interface(interface: &str) -> Result<(), Problem> {
    let cure = r#"write the network card's name or address, as in interface = "eth1""#;
    check(interface, NAME_CHARS_MAX, |c| c.is_ascii_graphic(), cure)
}

pub fn check_secret_name(name: &str) -> Result<(), Problem> {
    // The text may be the password itself, so it is not repeated.
    plantmesh_mesh::secrets::check_name(name).map_err(|error| {
        let cure = "store the password with `plantmesh secret set NAME`, and write that name here";
        Problem::new(error.to_string(), cure)
    })
}

fn check(
    name: &str,
    chars_max: usize,
    allowed: impl Fn(char) -> bool,
    cure: &str,
) -> Result<(), Problem> {
    let refuse = |fault: &str, cure: &str| {
        Err(Problem::new(format!("the name {} {fault}", quoted(name)), cure))
    };
    if name.is_empty() {
        Err(Problem::new("the name is empty", "give it a name"))
    } else if name.chars().count() > chars_max {
        refuse("is too long", &format!("use at most {chars_max} characters"))
    } else if name.trim() != name {
        refuse("starts or ends with a space", "remove the space")
    } else if let Some(c) = name.chars().find(|c| !allowed(*c)) {
        refuse(&format!("holds {c:?}"), cure)
    } else {
        Ok(())
    }
}
