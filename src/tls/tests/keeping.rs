//! The identity that brokers see, and the stores that hold it.

use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::CertificateDer;

use super::*;
use crate::tls::signer::Signer;

fn leaf(identity: &Identity) -> CertificateDer<'static> {
    read_certificates(&identity.certificate).unwrap().remove(0)
}

impl Lab {
    /// The certificate that a broker which trusts `ca` gets for `client`.
    fn seen(&self, keeper: &Keeper, client: &Identity, ca: &str) -> Result<CertificateDer<'static>, String> {
        let config = keeper.config_for(&self.client(true), &leaf(client)).map_err(|error| error.to_string())?;
        let broker = Server { client_ca: Some(self.path(ca)), ..Server::new(self.issue("broker", 2100)) };
        let ends =
            connect(config.into(), broker.load().unwrap().0.into(), "localhost").map_err(|error| error.to_string())?;
        Ok(ends[1].peer_certificates().unwrap()[0].clone())
    }
}

#[test]
fn a_signer_copies_the_subject_and_the_names_byte_for_byte_and_nothing_else() {
    let lab = Lab::new();
    lab.self_sign("root", "/CN=root");
    let names = "subjectAltName=URI:spiffe://example/orders,otherName:1.3.6.1.4.1.311.20.2.3;UTF8:o@example\nbasicConstraints=CA:TRUE";
    let clients = [
        lab.sign("v1", "/CN=orders", "root", "-days 9", ""),
        lab.sign("odd", "/DC=example/O=a,b/OU=x+CN=orders/emailAddress=o@example", "root", "-days 9", names),
    ];
    for kind in ["rsa:2048", "ed25519", "ec -pkeyopt ec_paramgen_curve:P-521"] {
        lab.openssl(&format!("req -x509 -newkey {kind} -nodes -subj /CN=signer -keyout signer.key -out signer.crt"));
        let (keeper, _) = Keeping::Signer(lab.identity("signer"), Passwords::default()).load().unwrap();
        for client in &clients {
            let (own, seen) = (leaf(client), lab.seen(&keeper, client, "signer.crt").unwrap());
            let [own, seen] = [&own, &seen].map(|der| x509_parser::parse_x509_certificate(der).unwrap().1);
            assert_eq!(seen.subject().as_raw(), own.subject().as_raw());
            assert_eq!(seen.subject_alternative_name().unwrap(), own.subject_alternative_name().unwrap());
            assert!(!seen.is_ca() && seen.validity().time_to_expiration().unwrap().whole_minutes() <= 60);
        }
        assert!(lab.seen(&keeper, &clients[0], "root.crt").unwrap_err().contains("UnknownIssuer"));
    }
    let refusal = Keeping::Signer(clients[0].clone(), Passwords::default()).load().err().unwrap();
    assert!(refusal.problem.contains("CA:TRUE"), "{refusal}");
}

#[test]
fn an_issued_certificate_is_reused_until_it_is_half_spent_and_a_lapsed_signer_issues_none() {
    let lab = Lab::new();
    let signer = Signer::load(&lab.self_sign("signer", "/CN=signer"), &Passwords::default()).unwrap();
    let (client, now) = (leaf(&lab.issue("orders", 2100)), Timestamp::now());
    let after =
        |minutes| signer.issue(&client, now + SignedDuration::from_mins(minutes)).map(|own| own.cert[0].clone());
    let first = after(0).unwrap();
    assert_eq!(after(29).unwrap(), first);
    assert_ne!(after(31).unwrap(), first);
    assert!(after(60 * 24 * 365).unwrap_err().contains("expired"));
}

#[test]
fn a_folder_serves_each_subject_its_own_entry_in_any_layout_and_follows_changes() {
    let lab = Lab::new();
    fs::create_dir_all(lab.path("ids/payroll")).unwrap();
    let place = |name: &str, year, certificate: &str, key: &str| {
        let issued = lab.issue(name, year);
        let own = leaf(&issued);
        fs::rename(issued.certificate, lab.path(certificate)).unwrap();
        fs::rename(issued.key, lab.path(key)).unwrap();
        own
    };
    let orders = place("orders", 2100, "ids/a.pem", "ids/b.pem");
    place("orders", 2001, "ids/old.crt", "ids/old.key");
    place("lapsed", 2001, "ids/lapsed.crt", "ids/lapsed.key");
    let payroll = place("payroll", 2100, "ids/payroll/tls.crt", "ids/payroll/tls.key");
    lab.write("ids/payroll/ca.crt", lab.ca.pem());
    lab.write("ids/README", "One for each application.");
    let passwords = Passwords { given: Some("secret".to_owned()), file: None };
    let watched = Watched::new("test", Keeping::Folder(lab.path("ids"), passwords)).unwrap();
    let seen = |name: &str| lab.seen(&watched.current(), &lab.issue(name, 2100), "ca.crt");
    assert_eq!([seen("orders"), seen("payroll")], [Ok(orders), Ok(payroll)]);
    assert!(seen("lapsed").unwrap_err().contains("expired at 2001"));
    assert!(seen("Orders").unwrap_err().contains("no certificate and key with the subject CN=Orders,"));

    lab.openssl("pkcs12 -export -in Orders.crt -inkey Orders.key -passout pass:secret -out ids/new.p12");
    fs::remove_file(lab.path("ids/payroll/tls.crt")).unwrap();
    lab.write("ids/cut.crt", "-----BEGIN CERTIFICATE-----\nMII");
    symlink("nowhere", lab.path("ids/dangling.key")).unwrap();
    watched.refresh();
    assert!(seen("Orders").is_ok() && seen("payroll").is_err(), "bad files keep no withdrawn identity in use");
    watched.refresh();
    assert!(watched.renewal_failed());
    assert!(Keeping::Folder(lab.path("ids"), Passwords::default()).load().is_err());

    fs::remove_dir_all(lab.path("ids")).unwrap();
    watched.refresh();
    assert!(seen("orders").is_err());
}

#[test]
fn subjects_are_alike_only_if_their_text_is() {
    let subject = |name: rcgen::DnValue| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        certificate::subject(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der())
    };
    let orders = subject("orders".into());
    assert_eq!(subject(rcgen::DnValue::PrintableString("orders".try_into().unwrap())), orders);
    // In UTF-16, these are the same bytes.
    assert_ne!(subject(rcgen::DnValue::BmpString("\u{6f72}\u{6465}\u{7273}".try_into().unwrap())), orders);
}

#[test]
fn stores_and_encrypted_keys_open_with_any_of_the_passwords() {
    let lab = Lab::new();
    lab.issue("own", 2100);
    lab.openssl("pkcs12 -export -in own.crt -inkey own.key -certfile ca.crt -passout pass:first -out own.p12");
    lab.openssl("pkcs12 -export -nokeys -in ca.crt -passout pass:second -out trust.p12");
    lab.openssl("pkey -in own.key -aes128 -passout pass:first -out pkcs8.key");
    lab.openssl("ec -in own.key -aes128 -passout pass:second -out legacy.key");
    let passwords = Passwords { given: None, file: Some(lab.write("passwords", "\u{feff}first \r\n\r\nsecond")) };
    let client =
        Client { passwords: passwords.clone(), ..Client::new(Check::ChainAndName, Some(lab.path("trust.p12")), None) };
    let client = Arc::new(client.load().unwrap().0);
    for (certificate, key) in [("own.p12", "own.p12"), ("own.crt", "pkcs8.key"), ("own.crt", "legacy.key")] {
        let mut server = Server::new(Identity { certificate: lab.path(certificate), key: lab.path(key) });
        server.passwords.given = Some("wrong".to_owned());
        assert!(server.load().unwrap_err().problem.contains("the password does not open it"), "{key}");
        server.passwords.file.clone_from(&passwords.file);
        assert!(handshake(Arc::clone(&client), server.load().unwrap().0.into(), "localhost").is_ok(), "{key}");
    }
}

#[test]
fn a_revoked_client_is_refused_also_when_it_would_resume() {
    let lab = Lab::new();
    lab.self_sign("root", "/CN=root");
    lab.write("index", "");
    lab.write("ca.conf", "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=1\n");
    let ca = |task: &str| lab.openssl(&format!("ca -config ca.conf -cert root.crt -keyfile root.key {task}"));
    ca("-gencrl -out crl.pem");
    let clients = ["kept", "revoked"].map(|name| {
        let own = lab.sign(name, &format!("/CN={name}"), "root", "-days 1", "");
        Arc::new(Client::new(Check::Chain, Some(lab.path("ca.crt")), Some(own)).load().unwrap().0)
    });
    let server = Server {
        client_ca: Some(lab.path("root.crt")),
        client_crl: Some(lab.path("crl.pem")),
        ..Server::new(lab.issue("proxy", 2100))
    };
    let watched = Watched::new("test", server).unwrap();
    let kinds = || {
        clients.each_ref().map(|client| {
            connect(Arc::clone(client), watched.current(), "localhost").map(|ends| ends[1].handshake_kind())
        })
    };
    let full = || Ok(Some(rustls::HandshakeKind::Full));
    assert_eq!([kinds(), kinds()], [[full(), full()], [full(), full()]]);

    ca("-revoke revoked.crt");
    ca("-gencrl -out crl.pem");
    watched.refresh();
    assert_eq!(kinds(), [full(), Err(rustls::CertificateError::Revoked.into())]);
}
