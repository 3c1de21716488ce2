//! Looks for a secret where none should be.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

/// In clear, in hex, or in base64 at any alignment.
pub fn holds(haystack: &[u8], secret: &(impl AsRef<[u8]> + ?Sized)) -> bool {
    let secret = secret.as_ref();
    let base64 = (0..3).map(|skip| {
        let rest = &secret[skip..];
        BASE64_STANDARD.encode(&rest[..rest.len() / 3 * 3])
    });
    let forms = [hex::encode(secret), hex::encode_upper(secret)].into_iter().chain(base64);
    (forms.map(String::into_bytes).chain([secret.to_vec()]))
        .any(|form| memchr::memmem::find(haystack, &form).is_some())
}

/// The bytes of every file, joined.
pub fn files_under(dir: &Path) -> Vec<u8> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: &Path| match fs::read(path).map_err(|error| error.kind()) {
        Err(ErrorKind::IsADirectory) => files_under(path),
        // A node that has just started renames the files of its certificate.
        Err(ErrorKind::NotFound) => Vec::new(),
        read => read.unwrap(),
    };
    Vec::from_iter(paths.map(|path| read(&path))).concat()
}
