use openssl::pkey::PKey;
use openssl::x509::X509;

use super::*;
use crate::client::connection::{Credentials, Grant, Login};
use crate::keystore::tests::{issued, jks_of, pkcs12_of};

const SCRAM: &str = "security.protocol=sasl_plaintext\nsasl.mechanism=SCRAM-SHA-512\n\
                     sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n";

fn load(text: &str) -> Result<Settings, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let bootstrap = parse_addresses("127.0.0.1:1").unwrap();
    Settings::load(bootstrap, Some(file.path()), "test", Duration::ZERO).map_err(|error| error.to_string())
}

fn store(name: &str, bytes: &[u8], password: &str) -> Result<Settings, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let path = file.path().display();
    load(&format!("security.protocol=SSL\nssl.{name}.location={path}\nssl.{name}.password={password}"))
}

fn user(settings: &Settings) -> [&str; 2] {
    let Some(Login::Scram512(user)) = &settings.dialer.login else { panic!("another login") };
    [&user.username, &user.password]
}

fn trusted(settings: &Settings) -> Vec<Vec<u8>> {
    let store = settings.dialer.tls.as_ref().unwrap().connector.context().cert_store();
    store.all_certificates().iter().map(|certificate| certificate.to_der().unwrap()).collect()
}

fn pem(certificate: &[u8]) -> String {
    String::from_utf8(X509::from_der(certificate).unwrap().to_pem().unwrap()).unwrap()
}

#[test]
fn a_java_application_file_gives_its_login_and_none_of_its_habits() {
    let settings = load(&format!(
        "{SCRAM}  username=\"app\" \\\n  password=\"s3;cret\";\nbootstrap.servers=other:1\nclient.rack=a\n\
         ssl.endpoint.identification.algorithm=\ngroup.id=billing\nauto.offset.reset=none\nssl.protocol=TLSv1.3\n\
         partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor\nkey.deserializer=a.B\n\
         ssl.cipher.suites=TLS_AES_256_GCM_SHA384\nschema.registry.url=\"${{env:NOT_SET}}\"\n\
         connections.max.idle.ms=-1\nrequest.timeout.ms=1200000\nretry.backoff.ms=0\nmetadata.max.age.ms=0\n\
         reconnect.backoff.ms=20000\nlinger.ms=9000000\nmax.partition.fetch.bytes=2147483647\nsend.buffer.bytes=-1\n\
         socket.connection.setup.timeout.ms=1\nsasl.oauthbearer.sub.claim.name=x\nclient.id=billing-1\n"
    ))
    .unwrap();
    assert_eq!(user(&settings), ["app", "s3;cret"]);
    assert_eq!((&*settings.brokers(), &*settings.dialer.client_id), ("127.0.0.1:1", "billing-1"));
    assert_eq!(
        (settings.tuning.get("client.rack"), settings.tuning.get("max.partition.fetch.bytes")),
        (Some("a"), None)
    );
    assert!(settings.tuning.config_map().keys().all(|key| *key == "client.rack"));
    assert_eq!(settings.warnings, [""; 0]);
}

#[test]
fn mistakes_are_named_and_never_quoted() {
    let vault = "config.providers=vault\nconfig.providers.vault.class=a.Vault";
    for (text, wanted) in [
        (format!("{SCRAM} username=a\n password=\"hunter2\";"), "has no password"),
        (format!("{SCRAM} username=a hunter2;"), "option 2"),
        (format!("{SCRAM} username=a password=hunter2 tokenauth=true;"), "delegation token"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=hunter2".into(), "not supported"),
        (format!("{SCRAM};\nsasl.password='x'\nsasl.username='hunter2'"), "line 6: in a properties file quotes"),
        ("security.protocol=hunter2".into(), "must be PLAINTEXT"),
        ("\nsocket.timeout.ms=hunter2".into(), "line 2: librdkafka does not accept"),
        (format!("{SCRAM} password=hunter2 username=${{env:NOT_SET}};"), "line 3: the variable NOT_SET is not set"),
        (format!("{SCRAM} password=${{vault:hunter2}};\n{vault}"), "only Java can run the provider vault"),
        ("security.protocol=SSL\nssl.truststore.certificates=hunter2".into(), "is not PEM"),
        ("security.protocol=SSL\nssl.keystore.key=hunter2".into(), "its certificate is not given"),
    ] {
        let error = load(&text).err().unwrap();
        assert!(error.contains(wanted) && !error.contains("hunter2"), "{error}");
    }
    let warnings = load("hunter2.x\nsecurity.protocl=SSL\nsasl.password=hunter2").unwrap().warnings.join("\n");
    assert!(warnings.contains("line 1: not a client") && warnings.contains("line 2: security.protocl"), "{warnings}");
    assert!(warnings.contains("security.protocol is not set") && !warnings.contains("hunter2"), "{warnings}");
}

#[test]
fn config_providers_are_resolved_once_under_the_names_that_the_file_gives_them() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    std::fs::write(folder.path().join("secrets"), "user=old\r\nuser = app\r\n").unwrap();
    std::fs::write(folder.path().join("password"), "${env:PATH}\n").unwrap();
    let settings = load(&format!(
        "{SCRAM} username=\"${{file:{path}/secrets:user}}-${{env:CARGO_PKG_NAME}}\" \
         password=\"${{x}}${{mounted:{path}:password}}${{other:y}}${{\";\nconfig.providers=file, mounted\n\
         config.providers.mounted.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider"
    ));
    assert_eq!(user(&settings.unwrap()), ["app-gapwatch", "${x}${env:PATH}${other:y}${"]);
    let error = load(&format!("{SCRAM} username=${{file:{path}/secrets:name}};")).err().unwrap();
    assert!(error.ends_with("secrets has no key name"), "{error}");
}

#[test]
fn oauth_credentials_extensions_and_authorities_come_from_the_jaas_entry() {
    let ((key, chain), trust) = (issued(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&trust, pkcs12_of(&key, &chain, "changeit")).unwrap();
    let settings = load(&format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.oauthbearer.token.endpoint.url=https://127.0.0.1:1/token\n\
         sasl.jaas.config=a.OAuthBearerLoginModule required clientId='me' clientSecret='s' extension_pool='p' \
         ssl.truststore.location='{}' ssl.truststore.password=changeit;",
        trust.path().display()
    ));
    let Some(Login::Bearer(tokens)) = &settings.as_ref().unwrap().dialer.login else { panic!("another login") };
    assert_eq!(tokens.extensions, [("pool".to_owned(), "p".to_owned())]);
    let Grant::ClientCredentials { id, secret, scope: None, ca: Some(ca), .. } = &tokens.grant else {
        panic!("another grant")
    };
    assert_eq!((id.as_str(), secret.as_str(), &*ca[0]), ("me", "s", &chain[0][..]));
}

#[test]
fn kerberos_is_the_default_and_a_missing_keytab_yields_only_to_a_cache_that_is_asked_for() {
    let credentials = |options: &str| {
        let settings =
            load(&format!("security.protocol=SASL_PLAINTEXT\nsasl.jaas.config=a.Krb5LoginModule required {options};"))?;
        match Arc::into_inner(settings.dialer).unwrap().login {
            Some(Login::Kerberos(kerberos)) => Ok::<_, String>(kerberos.credentials),
            _ => panic!("another login"),
        }
    };
    assert_eq!(credentials("useKeyTab=true keyTab='Cargo.toml'"), Ok(Credentials::Keytab("FILE:Cargo.toml".into())));
    assert_eq!(credentials("useKeyTab=false keyTab='Cargo.toml'"), Ok(Credentials::Cache(None)));
    let both = "useKeyTab=true keyTab=none useTicketCache=TRUE ticketCache=cache";
    assert_eq!(credentials(both), Ok(Credentials::Cache(Some("cache".into()))));
    assert!(credentials("useKeyTab=true keyTab=none").unwrap_err().contains("the keytab none: cannot read it"));
}

#[test]
fn pem_in_a_value_gets_its_line_breaks_back() {
    let (_, [certificate, _]) = issued();
    for joint in [" \\\n  ", "\\\n"] {
        let value = pem(&certificate).replace('\n', joint);
        let settings = load(&format!("security.protocol=SSL\nssl.truststore.certificates={value}")).unwrap();
        assert_eq!(trusted(&settings), std::slice::from_ref(&certificate));
    }
}

#[test]
fn stores_are_told_apart_by_their_bytes() {
    let (key, chain) = issued();
    let key_pem = PKey::private_key_from_pkcs8(&key).unwrap().private_key_to_pem_pkcs8().unwrap();
    let jks = jks_of(Some((&key, "changeit")), &chain, "changeit");
    for bytes in [jks, pkcs12_of(&key, &chain, "changeit"), [key_pem, pem(&chain[0]).into()].concat()] {
        let settings = store("keystore", &bytes, "changeit").unwrap();
        let context = settings.dialer.tls.as_ref().unwrap().connector.context();
        assert_eq!(context.certificate().unwrap().to_der().unwrap(), chain[0]);
    }

    let trust = jks_of(None, &chain[1..], "changeit");
    assert_eq!(trusted(&store("truststore", &trust, "").unwrap()), chain[1..]);
    for (name, bytes, password, wanted) in [
        ("truststore", &trust[..], "hunter2", "ssl.truststore.password does not open it"),
        ("keystore", &trust, "changeit", "no private key"),
        ("truststore", b"", "hunter2", "not PEM, JKS or PKCS#12"),
    ] {
        let error = store(name, bytes, password).err().unwrap();
        assert!(error.contains(wanted) && !error.contains(password), "{error}");
    }
}
