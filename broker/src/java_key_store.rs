//! Writes authorities as a Java key store (JKS), which every JDK reads. Java reads no PEM.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;

/// The one that tools try on a JDK's own store. It guards a checksum, and hides nothing.
const PASSWORD: &str = "changeit";

pub fn java_key_store(pem: &str) -> Vec<u8> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, certificate) in certificates.iter().enumerate() {
        let (alias, created, length) = (text(&format!("authority-{index}")), 0u64, certificate.len() as u32);
        store.extend([&TRUSTED_CERTIFICATE.to_be_bytes(), &alias[..], &created.to_be_bytes(), &text("X.509")].concat());
        store.extend([&length.to_be_bytes(), &certificate[..]].concat());
    }
    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    // The format fixes these words.
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, &b"Mighty Aphrodite"[..], &store].concat());
    [&store, checksum.as_ref()].concat()
}
