//! Reads and makes X.509 certificates.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opcua::crypto::{PrivateKey, X509};
use plantmesh_core::diagnostic::printable;
use plantmesh_core::trust::{Certificate, Credentials, validity};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SanType,
};
use x509_cert::der::{Reader, SliceReader};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

pub const FILE_BYTES_MAX: usize = 64 << 10;
const CERTIFICATE_BYTES_MAX: usize = 8 << 10;
const TEXT_CHARS_MAX: usize = 256;
const HOSTS_MAX: usize = 32;
const KEY_BITS: u32 = 2048;
const PEM_LABEL: &str = "CERTIFICATE";
const PEM_KEY_LABEL: &str = "PRIVATE KEY";

/// Reads DER as OPC UA sends it. Of a chain it takes the first, which is the peer's own.
pub fn parse(chain: &[u8]) -> Result<Certificate> {
    let read = || {
        let der = SliceReader::new(chain)?.tlv_bytes()?;
        ensure!(der.len() <= CERTIFICATE_BYTES_MAX, "it has over {CERTIFICATE_BYTES_MAX} bytes");
        let parsed: x509_cert::Certificate = x509_cert::der::Decode::from_der(der)?;
        // The library panics on a certificate that it can read but not write.
        x509_cert::der::Encode::to_der(&parsed)?;
        let fields = parsed.tbs_certificate;
        let names = fields.get::<SubjectAltName>()?.map(|(_, names)| names.0).unwrap_or_default();
        let uri = names.iter().find_map(|name| match name {
            GeneralName::UniformResourceIdentifier(uri) => Some(shown(uri)),
            _ => None,
        });
        Ok(Certificate {
            thumbprint: X509::from_der(der)?.thumbprint().as_hex_string(),
            subject: shown(&fields.subject),
            issuer: shown(&fields.issuer),
            uri,
            hosts: names.iter().filter_map(host).take(HOSTS_MAX).collect(),
            not_before: fields.validity.not_before.to_system_time().into(),
            not_after: fields.validity.not_after.to_system_time().into(),
            der: der.to_vec(),
        })
    };
    read().context("it is not a usable X.509 certificate")
}

/// Reads a DER or PEM file.
pub fn parse_file(content: &[u8]) -> Result<Certificate> {
    let blocks = pem::parse_many(content).context("its PEM text is damaged")?;
    if blocks.is_empty() {
        return parse(content);
    }
    let block = blocks.iter().find(|block| block.tag() == PEM_LABEL);
    parse(block.context("its PEM text holds no certificate")?.contents())
}

/// Reads PEM text with a certificate and its key.
pub fn parse_credentials(text: Vec<u8>) -> Result<Credentials> {
    let certificate = parse_file(&text)?;
    let key = pem::parse_many(text)?.into_iter().find(|block| block.tag() == PEM_KEY_LABEL);
    let key_pem = encode_pem(PEM_KEY_LABEL, key.context("it holds no private key")?.contents());
    KeyPair::from_pem(&key_pem).context("its private key is damaged")?;
    Ok(Credentials { certificate, key_pem })
}

pub fn to_pem(certificate: &Certificate) -> String {
    encode_pem(PEM_LABEL, &certificate.der)
}

/// Takes up to a few seconds.
pub fn new_key() -> Result<String> {
    Ok(encode_pem(PEM_KEY_LABEL, PrivateKey::new(KEY_BITS)?.to_der()?.as_bytes()))
}

/// Whom a certificate of ours is for.
#[derive(Clone)]
pub struct Subject {
    pub name: String,
    pub uri: String,
    pub hosts: Vec<String>,
}

/// A self-signed application instance certificate, as in OPC UA Part 6.
pub fn issue(subject: &Subject, key_pem: String, lifetime: Duration) -> Result<Credentials> {
    let mut params = CertificateParams::new(subject.hosts.clone())?;
    // Some peers take the first name for the URI.
    params.subject_alt_names.insert(0, SanType::URI(subject.uri.as_str().try_into()?));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "plantmesh");
    params.distinguished_name.push(DnType::CommonName, &subject.name);
    let (from, to) = validity(std::time::SystemTime::now().into(), lifetime);
    params.not_before = rcgen::date_time_ymd(1970, 1, 1) + from.since_1970();
    params.not_after = rcgen::date_time_ymd(1970, 1, 1) + to.since_1970();
    params.serial_number = Some(rand::random::<[u8; 16]>().to_vec().into());
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::ContentCommitment,
        KeyUsagePurpose::KeyEncipherment,
        KeyUsagePurpose::DataEncipherment,
        KeyUsagePurpose::KeyCertSign,
    ];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let certificate = params.self_signed(&KeyPair::from_pem(&key_pem)?)?;
    Ok(Credentials { certificate: parse(certificate.der())?, key_pem })
}

fn encode_pem(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}

fn host(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DnsName(name) => Some(shown(name)),
        GeneralName::IpAddress(address) => {
            let v4 = <[u8; 4]>::try_from(address.as_bytes()).map(IpAddr::from);
            let v6 = <[u8; 16]>::try_from(address.as_bytes()).map(IpAddr::from);
            Some(v4.or(v6).ok()?.to_string())
        }
        _ => None,
    }
}

fn shown(text: &impl ToString) -> String {
    printable(&text.to_string()).chars().take(TEXT_CHARS_MAX).collect()
}
