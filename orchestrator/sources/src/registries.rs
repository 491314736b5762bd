//! The registries that the operator has opened to tenants.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fcfaas_model::catalog::EVERY_TENANT;
use fcfaas_model::error::Rejected;
use fcfaas_model::text::brief;
use fcfaas_model::{Context, Error, Result, host_error, require};
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

use crate::download::SILENCE_TIMEOUT;
use crate::image::{Image, Repository};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// More than the longest host name, repository, tag and digest together.
const MAX_URI_BYTES: usize = 1024;

/// A registry, or a folder of its repositories, that a tenant may pull from.
#[derive(Clone)]
pub struct Registry {
    /// With its port, if images' names have one.
    host: String,
    /// Empty for the whole registry.
    folder: String,
    protocol: ClientProtocol,
    tenant: String,
    credentials_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

impl Registry {
    /// Fails if `url` is malformed, or if a file cannot be used now.
    pub fn new(
        url: &str,
        tenant: &str,
        credentials_file: Option<PathBuf>,
        ca_file: Option<PathBuf>,
    ) -> Result<Self> {
        let malformed = "its url must be like https://HOST or https://HOST:PORT/FOLDER";
        let (protocol, place) = match url.split_once("://") {
            Some(("https", place)) => (ClientProtocol::Https, place),
            Some(("http", place)) => (ClientProtocol::Http, place),
            _ => return Err(host_error!("{malformed}")),
        };
        let place = place.trim_end_matches('/');
        let (host, folder) = place.split_once('/').unwrap_or((place, ""));
        let sample = Reference::try_from(format!("{place}/a/b")).ok();
        let sample = sample.context(malformed)?;
        // In an image's name, a first part with no dot or port is a folder of Docker Hub.
        require!(
            sample.registry() == host,
            "images' names cannot begin with {host}; use a host name with a dot or a port, \
             or docker.io for Docker Hub"
        );
        let registry = Self {
            host: host.to_ascii_lowercase(),
            folder: folder.to_owned(),
            tenant: tenant.to_owned(),
            protocol,
            credentials_file,
            ca_file,
        };
        registry.connect()?;
        Ok(registry)
    }

    fn admits(&self, tenant: &str, image: &Reference) -> bool {
        let rest = image.repository().strip_prefix(&self.folder);
        let is_inside =
            |rest: &str| self.folder.is_empty() || rest.is_empty() || rest.starts_with('/');
        [tenant, EVERY_TENANT].contains(&self.tenant.as_str())
            && image.registry().eq_ignore_ascii_case(&self.host)
            && rest.is_some_and(is_inside)
    }

    /// Each pull gets a new client, so that no token passes between tenants, and files that
    /// were replaced take effect. This call reads files, and sends nothing.
    fn connect(&self) -> Result<(Client, RegistryAuth)> {
        let certificate = self.ca_file.as_deref().map(read).transpose()?;
        let certificate = certificate.map(|data| Certificate {
            encoding: CertificateEncoding::Pem,
            data,
        });
        fcfaas_tls::install();
        let client = Client::try_from(ClientConfig {
            protocol: self.protocol.clone(),
            extra_root_certificates: Vec::from_iter(certificate),
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(SILENCE_TIMEOUT),
            ..ClientConfig::default()
        });
        let login = self.credentials_file.as_deref().map(read_login);
        let login = login.transpose()?.unwrap_or(RegistryAuth::Anonymous);
        Ok((client.map_err(Error::host)?, login))
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_login(path: &Path) -> Result<RegistryAuth> {
    let text = fcfaas_package::decode_text(read(path)?)?;
    let login = text.trim_end_matches(['\r', '\n']).split_once(':');
    let (user, password) =
        login.with_context(|| format!("{} must hold USER:PASSWORD", path.display()))?;
    Ok(RegistryAuth::Basic(user.to_owned(), password.to_owned()))
}

/// All that the operator has listed.
pub struct Registries(pub Vec<Registry>);

impl Registries {
    /// Finds the x86-64 Linux image that `uri` names, if `tenant` may pull it.
    pub async fn find(&self, tenant: &str, uri: &str) -> Result<Image> {
        let (registry, reference) = self.choose(tenant, uri)?;
        let registry = registry.clone();
        let (client, login) = tokio::task::spawn_blocking(move || registry.connect()).await??;
        let repository = Repository {
            client,
            login,
            reference,
        };
        repository.find_image().await
    }

    /// The entry with the longest folder applies, and of two such the tenant's own.
    fn choose(&self, tenant: &str, uri: &str) -> Result<(&Registry, Reference), Rejected> {
        let is_plausible = uri.len() <= MAX_URI_BYTES && uri.is_ascii();
        let image = is_plausible
            .then(|| Reference::try_from(uri).ok())
            .flatten();
        let image = image.ok_or_else(|| {
            Rejected(format!(
                "the ImageUri {:?} is not like HOST/REPOSITORY:TAG or HOST/REPOSITORY@DIGEST",
                brief(uri)
            ))
        })?;
        let open = self.0.iter().filter(|it| it.admits(tenant, &image));
        match open.max_by_key(|it| (it.folder.len(), it.tenant == tenant)) {
            Some(registry) => Ok((registry, image)),
            None => Err(Rejected(format!(
                "the operator has not opened {}/{} to the tenant {tenant}; it must be in [[registries]]",
                image.registry(),
                image.repository()
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_reaches_only_its_own_folders_of_listed_hosts() {
        let listed = [
            ("https://r.example/ann/", "ann"),
            ("https://r.example/ann/open", "*"),
            ("http://r.example:5000", "ann"),
            ("http://r.example:5000", "*"),
            ("https://docker.io/library", "bob"),
        ];
        let all = listed.map(|(url, tenant)| Registry::new(url, tenant, None, None).unwrap());
        let all = Registries(all.into());
        for (tenant, uri, owner) in [
            ("ann", "r.example/ann/app:1", Some("ann")),
            ("ann", "R.example/ann", Some("ann")),
            ("ann", "r.example/ann/open/app", Some("*")),
            ("ann", "r.example:5000/any", Some("ann")),
            ("bob", "r.example:5000/any", Some("*")),
            ("bob", "python:3", Some("bob")),
            ("ann", "python:3", None),
            ("bob", "r.example/ann/app:1", None),
            ("ann", "r.example/annex/app", None),
            ("ann", "r.example/ann/../bob/app", None),
            ("ann", "r.example:5001/ann/app", None),
            ("ann", "r.example.test/ann/app", None),
            ("ann", "r.example@other.example/ann/app", None),
            ("ann", "https://r.example/ann/app", None),
        ] {
            let chosen = all.choose(tenant, uri).ok();
            assert_eq!(chosen.map(|it| &*it.0.tenant), owner, "{tenant}: {uri}");
        }
    }

    #[test]
    fn an_entry_that_no_image_could_match_is_refused() {
        for url in [
            "r.example",
            "ftp://r.example",
            "https://",
            "https://registry",
            "https://r.example/Upper",
            "https://user:secret@r.example",
        ] {
            assert!(Registry::new(url, "ann", None, None).is_err(), "{url}");
        }
    }
}
