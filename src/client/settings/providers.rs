//! `${provider:[path:]key}`, as Kafka's own config providers resolve it.

use std::collections::BTreeMap;
use std::path::Path;

use crate::client::file::read;
use crate::properties::{self, Property};

/// By their names in the file. `None` is a Java class that gapwatch does not have.
pub(super) struct Providers(BTreeMap<String, Option<Provider>>);

#[derive(Clone, Copy)]
enum Provider {
    File,
    Environment,
    Directory,
}

impl Providers {
    /// The usual three names need no declaration: Connect and Strimzi declare them in another file.
    pub fn declared_in(file: &BTreeMap<String, Property>) -> Self {
        let usual = [("file", Provider::File), ("env", Provider::Environment), ("dir", Provider::Directory)];
        let mut providers: BTreeMap<_, _> = usual.map(|(name, provider)| (name.to_owned(), Some(provider))).into();
        for name in file.get("config.providers").iter().flat_map(|names| names.value.split(',')).map(str::trim) {
            let Some(class) = file.get(&format!("config.providers.{name}.class")) else { continue };
            let provider = match class.value.rsplit('.').next() {
                Some("FileConfigProvider") => Some(Provider::File),
                Some("EnvVarConfigProvider") => Some(Provider::Environment),
                Some("DirectoryConfigProvider") => Some(Provider::Directory),
                _ => None,
            };
            providers.insert(name.to_owned(), provider);
        }
        Self(providers)
    }

    /// In one pass: what a provider gives is text, whatever it holds.
    pub fn resolve(&self, value: &str) -> Result<String, String> {
        let (mut resolved, mut rest) = (String::new(), value);
        while let Some((before, after)) = rest.split_once("${") {
            resolved.push_str(before);
            let reference = after.split_once('}').and_then(|(inside, after)| {
                let (name, place) = inside.split_once(':')?;
                Some((name, self.0.get(name)?, place, after))
            });
            let Some((name, provider, place, after)) = reference else {
                resolved.push_str("${");
                rest = after;
                continue;
            };
            let provider =
                provider.ok_or_else(|| format!("only Java can run the provider {name}; write the value out"))?;
            let (path, key) = place.split_once(':').unwrap_or(("", place));
            resolved.push_str(&provider.get(Path::new(path), key)?);
            rest = after;
        }
        Ok((resolved + rest).trim_matches(|c| c <= ' ').to_owned())
    }
}

impl Provider {
    /// Java leaves a reference that it cannot resolve in place, and the login then fails for no visible reason.
    fn get(self, path: &Path, key: &str) -> Result<String, String> {
        let read = |path: &Path| read(path).map_err(|why| format!("{}: {why}", path.display()));
        match (self, path.as_os_str().is_empty()) {
            (Self::Environment, true) => std::env::var(key).map_err(|_| format!("the variable {key} is not set")),
            (Self::Environment, false) => Err("a variable has no path; write ${env:NAME}".into()),
            (_, true) => Err("the reference has no path; write ${provider:PATH:KEY}".into()),
            (Self::Directory, false) => {
                Ok(crate::text::decode(&read(&path.join(key))?).trim_end_matches(['\r', '\n']).to_owned())
            }
            (Self::File, false) => {
                let file = properties::parse(&read(path)?).map_err(|error| format!("{}: {error}", path.display()))?;
                let found = file.into_iter().rfind(|property| property.key == key);
                found.map(|property| property.value).ok_or_else(|| format!("{} has no key {key}", path.display()))
            }
        }
    }
}
