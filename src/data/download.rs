//! Fetches a file over HTTP or HTTPS.

use anyhow::Result;

#[cfg(not(feature = "download"))]
pub fn download(_url: &str) -> Result<Vec<u8>> {
    Err(super::missing_feature("downloading", "download"))
}

/// Trusts the system's certificates. A slow server may take any time, as long as it keeps sending.
#[cfg(feature = "download")]
pub fn download(url: &str) -> Result<Vec<u8>> {
    use ureq::tls::{RootCerts, TlsConfig};

    /// How long a server may be silent.
    const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);
    const MAX_BYTES: u64 = 1 << 28;

    #[expect(deprecated, reason = "ring lacks post-quantum secrecy, which public data do not need")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider.into())
        .build();
    let agent = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(TIMEOUT))
        .timeout_per_read(Some(TIMEOUT))
        .build()
        .new_agent();
    let mut response = agent.get(url).call()?;
    Ok(response.body_mut().with_config().limit(MAX_BYTES).read_to_vec()?)
}
