//! Certificates for TLS tests.

use std::{fs, path::PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth},
    IsCa, KeyPair, KeyUsagePurpose,
};

use crate::Scratch;

/// A new certificate authority, and what it has signed, as PEM files.
#[derive(Debug)]
pub struct Certificates {
    /// The authority's certificate.
    pub ca: PathBuf,
    /// For `localhost` and `127.0.0.1`. It also serves as a client's, between nodes.
    pub server: Identity,
    /// For a client, with the common name `client`.
    pub client: Identity,
    _dir: Scratch,
}

/// A certificate and its private key.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate.
    pub cert: PathBuf,
    /// The key, in PKCS #8.
    pub key: PathBuf,
}

impl Certificates {
    /// Generates all three.
    pub fn generate() -> Self {
        let dir = Scratch::new();
        let write = |name: String, pem: String| {
            let path = dir.path().join(name);
            fs::write(&path, pem).expect("cannot write a certificate");
            path
        };
        let new_key = || KeyPair::generate().expect("cannot generate a key");
        let named = |name: &str| {
            let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).expect("valid names");
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };

        let mut authority = named("test authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, new_key()).expect("cannot sign");
        let issue = |name, usages| {
            let (mut params, key) = (named(name), new_key());
            params.extended_key_usages = usages;
            let cert = params.signed_by(&key, &authority).expect("cannot sign");
            Identity {
                cert: write(format!("{name}.crt"), cert.pem()),
                key: write(format!("{name}.key"), key.serialize_pem()),
            }
        };
        Self {
            ca: write("ca.crt".into(), authority.pem()),
            server: issue("server", vec![ServerAuth, ClientAuth]),
            client: issue("client", vec![ClientAuth]),
            _dir: dir,
        }
    }
}
