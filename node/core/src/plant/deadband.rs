//! A deadband is kept as text in one spelling, so that the artifact holds no float.

use crate::diagnostic::{Problem, quoted};

/// The deadband that lets every change through.
pub const NONE: &str = "0.0";

/// Takes a decimal comma too, as spreadsheets save it, unless it may be grouping thousands.
pub fn canonical(text: &str) -> Result<String, Problem> {
    let refuse = |fault: &str| {
        let cure = "write a number from 0 up in the tag's own unit, as in 0.5";
        Err(Problem::new(format!("the deadband {} {fault}", quoted(text)), cure))
    };
    if text.split_once(',').is_some_and(|(whole, rest)| whole != "0" && rest.len() == 3) {
        return refuse("has a comma that may mark decimals or thousands");
    }
    match text.replace(',', ".").parse::<f64>() {
        Ok(number) if number < 0.0 => refuse("is negative"),
        Ok(number) if number.is_finite() => Ok(format!("{:?}", number.abs())),
        _ => refuse("is no number"),
    }
}

/// Of a deadband that has passed the rules.
pub fn number(canonical: &str) -> f64 {
    canonical.parse().unwrap_or(0.0)
}
