//! Pieces of a plant file, which can be joined in any order.

/// Reads the stand-in PLC's `Count`.
pub fn source(name: &str, cell: &str, endpoint: &str) -> String {
    format!(
        r#"
        [[source]]
        name = "{name}"
        cell = "{cell}"
        endpoint = "{endpoint}"
        security = "none"
        tags = [{{ name = "Count", node = "nsu=urn:example:press;s=Count" }}]
        "#
    )
}

/// Its name is also its publisher id.
pub fn publisher(name: &str, cell: &str, destination: &str, tags: &str) -> String {
    format!(
        r#"
        [[publisher]]
        name = "{name}"
        cell = "{cell}"
        url = "opc.udp://{destination}"
        publisher-id = "{name}"

        [[publisher.group]]
        name = "all"
        id = 1
        interval = "20ms"
        writer = [{{ name = "all", id = 2, tags = ["{tags}"] }}]
        "#
    )
}
