use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::stack::Stack;
use openssl::x509::X509;

use super::*;
use crate::client::oauth::Grant;

const SCRAM: &str = "security.protocol=sasl_ssl\nsasl.mechanism=SCRAM-SHA-512\n\
                     sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n";

fn load(text: &str) -> Result<Settings, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Settings::load(Some("127.0.0.1:1"), Some(file.path()), Duration::ZERO).map_err(|error| error.to_string())
}

fn store(name: &str, bytes: &[u8], password: &str) -> Result<Settings, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let path = file.path().display();
    load(&format!("security.protocol=SSL\nssl.{name}.location={path}\nssl.{name}.password={password}"))
}

fn identity() -> (X509, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    (X509::from_der(made.cert.der()).unwrap(), made.signing_key.serialize_pem())
}

fn certificate_in(settings: &Settings, key: &str) -> X509 {
    X509::from_pem(settings.config.get(key).unwrap().as_bytes()).unwrap()
}

#[test]
fn a_java_application_file_gives_its_login_and_none_of_its_habits() {
    let settings = load(&format!(
        "{SCRAM}  username=\"app\" \\\n  password=\"s3;cret\";\nbootstrap.servers=other:1\nclient.rack=a\n\
         ssl.endpoint.identification.algorithm=\ngroup.id=billing\nauto.offset.reset=none\nssl.protocol=TLSv1.3\n\
         partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor\nkey.deserializer=a.B\n\
         ssl.cipher.suites=TLS_AES_256_GCM_SHA384\n"
    ))
    .unwrap();
    let keys = settings.config.config_map().into_keys();
    let mut config: Vec<_> = keys.map(|key| format!("{key}={}", settings.config.get(key).unwrap())).collect();
    config.sort();
    assert_eq!(
        config,
        [
            "bootstrap.servers=127.0.0.1:1",
            "client.rack=a",
            "sasl.mechanism=SCRAM-SHA-512",
            "sasl.password=s3;cret",
            "sasl.username=app",
            "security.protocol=SASL_SSL",
            "ssl.endpoint.identification.algorithm=none",
        ]
    );
    assert_eq!(settings.warnings, [""; 0]);
}

#[test]
fn mistakes_are_named_and_never_quoted() {
    for (text, wanted) in [
        (format!("{SCRAM} username=a\n password=\"hunter2\";"), "has no password"),
        (format!("{SCRAM} username=a hunter2;"), "option 2"),
        (format!("{SCRAM} username=a password=hunter2 tokenauth=true;"), "delegation token"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=hunter2".into(), "not supported"),
        ("sasl.password='x'\nsasl.username='hunter2'".into(), "line 2: in a properties file quotes"),
        ("security.protocol=hunter2".into(), "must be PLAINTEXT"),
        ("\nsocket.timeout.ms=hunter2".into(), "line 2: librdkafka does not accept"),
        ("config.providers=env\nsasl.password=${env:hunter2}".into(), "line 2: config providers"),
        ("security.protocol=SSL\nssl.keystore.key=hunter2".into(), "is not PEM"),
    ] {
        let error = load(&text).err().unwrap();
        assert!(error.contains(wanted) && !error.contains("hunter2"), "{error}");
    }
    let warnings = load("hunter2.x\nsecurity.protocl=SSL\nsasl.password=hunter2").unwrap().warnings.join("\n");
    assert!(warnings.contains("line 1: not a client") && warnings.contains("line 2: security.protocl"), "{warnings}");
    assert!(warnings.contains("security.protocol is not set") && !warnings.contains("hunter2"), "{warnings}");
}

#[test]
fn oauth_credentials_and_extensions_come_from_the_jaas_entry() {
    let settings = load(
        "security.protocol=SASL_SSL\nsasl.oauthbearer.token.endpoint.url=https://127.0.0.1:1/token\n\
         sasl.jaas.config=a.OAuthBearerLoginModule required clientId='me' clientSecret='s' extension_pool='p';",
    );
    let tokens = settings.unwrap().tokens.unwrap();
    assert_eq!(tokens.extensions, [("pool".to_owned(), "p".to_owned())]);
    assert!(
        matches!(tokens.grant, Grant::ClientCredentials { id, secret, scope: None, .. } if id == "me" && secret == "s")
    );
}

#[test]
fn pem_in_a_value_gets_its_line_breaks_back() {
    let (certificate, _) = identity();
    for joint in [" \\\n  ", "\\\n"] {
        let value = String::from_utf8(certificate.to_pem().unwrap()).unwrap().replace('\n', joint);
        let settings = load(&format!("security.protocol=SSL\nssl.truststore.certificates={value}")).unwrap();
        assert_eq!(certificate_in(&settings, "ssl.ca.pem"), certificate);
    }
}

#[test]
fn stores_are_told_apart_by_their_bytes() {
    let (certificate, key) = identity();
    let private = PKey::private_key_from_pem(key.as_bytes()).unwrap();
    let pkcs12 = Pkcs12::builder().pkey(&private).cert(&certificate).build2("changeit").unwrap().to_der().unwrap();
    for bytes in [&pkcs12, &[key.as_bytes(), &certificate.to_pem().unwrap()].concat()] {
        let settings = store("keystore", bytes, "changeit").unwrap();
        assert_eq!(certificate_in(&settings, "ssl.certificate.pem"), certificate);
        let loaded = PKey::private_key_from_pem(settings.config.get("ssl.key.pem").unwrap().as_bytes()).unwrap();
        assert!(loaded.public_eq(&private));
    }

    let mut authorities = Stack::new().unwrap();
    authorities.push(certificate.clone()).unwrap();
    let trust = Pkcs12::builder().ca(authorities).build2("changeit").unwrap().to_der().unwrap();
    assert_eq!(certificate_in(&store("truststore", &trust, "changeit").unwrap(), "ssl.ca.pem"), certificate);

    for (name, bytes, password, wanted) in [
        ("truststore", &trust[..], "hunter2", "ssl.truststore.password does not open it"),
        ("keystore", &trust, "changeit", "no private key"),
        ("truststore", b"\xfe\xed\xfe\xed\0\0\0\x02", "hunter2", "keytool -importkeystore -srckeystore"),
        ("truststore", b"", "hunter2", "neither PEM nor PKCS#12"),
    ] {
        let error = store(name, bytes, password).err().unwrap();
        assert!(error.contains(wanted) && !error.contains(password), "{error}");
    }
}
