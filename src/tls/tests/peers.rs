//! Which certificates pass, from a server and from a client.

use super::*;

impl Lab {
    /// As `openssl x509 -req` makes it: of version 1, unless there are `extensions`.
    pub(super) fn sign(&self, name: &str, subject: &str, issuer: &str, flags: &str, extensions: &str) -> Identity {
        self.openssl(&format!(
            "req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj {subject} -keyout {name}.key -out csr"
        ));
        self.write("extensions", extensions);
        let extensions = if extensions.is_empty() { "" } else { " -extfile extensions" };
        self.openssl(&format!(
            "x509 -req -in csr -CA {issuer}.crt -CAkey {issuer}.key -out {name}.crt {flags}{extensions}"
        ));
        self.identity(name)
    }

    pub(super) fn self_sign(&self, name: &str, subject: &str) -> Identity {
        self.openssl(&format!("req -x509 -newkey rsa:2048 -nodes -subj {subject} -keyout {name}.key -out {name}.crt"));
        self.identity(name)
    }

    pub(super) fn identity(&self, name: &str) -> Identity {
        Identity { certificate: self.path(&format!("{name}.crt")), key: self.path(&format!("{name}.key")) }
    }

    /// Why a peer that trusts `ca` refuses `shown`, which must be the same from a server and a client, in TLS 1.2 and 1.3.
    fn refusal(&self, shown: &CertifiedKey, ca: &str) -> Option<String> {
        let (ca, usual) = (self.path(ca), self.issue("usual", 2100));
        let trust = |purpose| Trust::load(Some(&ca), &Passwords::default(), purpose).unwrap();
        let mut outcomes = Vec::new();
        for version in rustls::ALL_VERSIONS {
            let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap();
            let client = |trust| {
                builder
                    .clone()
                    .dangerous()
                    .with_custom_certificate_verifier(Arc::new(ServerVerifier { trust, checks_name: false }))
            };
            let server = Server::new(usual.clone()).configure(shown.clone()).unwrap();
            let asking = client(Some(trust(X509PurposeId::SSL_SERVER))).with_no_client_auth();
            outcomes.push(handshake(asking.into(), server.into(), "localhost").err());

            let server = Server { client_ca: Some(ca.clone()), ..Server::new(usual.clone()) }.load().unwrap().0;
            let showing = client(None).with_client_cert_resolver(Arc::new(SingleCertAndKey::from(shown.clone())));
            outcomes.push(handshake(showing.into(), server.into(), "localhost").err());
        }
        let mut outcomes: Vec<_> = outcomes.into_iter().map(|error| error.map(|error| error.to_string())).collect();
        outcomes.dedup();
        assert_eq!(outcomes.len(), 1, "{outcomes:?}");
        outcomes.remove(0)
    }
}

#[test]
fn what_java_accepts_passes_and_a_wrong_ca_date_use_or_key_does_not() {
    let lab = Lab::new();
    let root = lab.self_sign("root", "/CN=root");
    lab.self_sign("namesake", "/CN=root");
    let sign = |name, issuer, flags, extensions| {
        lab.sign(name, &format!("/CN={name}"), issuer, flags, extensions).load(&Passwords::default()).unwrap()
    };
    let (v1, middle) =
        (sign("v1", "root", "-days 1", ""), sign("middle", "root", "-days 1", "basicConstraints=CA:TRUE"));
    assert_eq!(openssl::x509::X509::from_der(&v1.cert[0]).unwrap().version(), 0);
    let behind =
        |own: CertifiedKey, issuer: &CertifiedKey| CertifiedKey::new([own.cert, issuer.cert.clone()].concat(), own.key);
    let below = sign("below", "middle", "-days 1", "");
    let cases = [
        (v1.clone(), "root.crt", None),
        (v1.clone(), "v1.crt", None),
        (root.load(&Passwords::default()).unwrap(), "root.crt", None),
        (behind(below.clone(), &middle), "root.crt", None),
        (below.clone(), "middle.crt", None),
        (sign("sha1", "root", "-sha1", ""), "root.crt", None),
        (below.clone(), "root.crt", Some("UnknownIssuer")),
        (v1.clone(), "ca.crt", Some("UnknownIssuer")),
        (v1.clone(), "namesake.crt", Some("BadSignature")),
        (root.load(&Passwords::default()).unwrap(), "namesake.crt", Some("UnknownIssuer")),
        (lab.issue("old", 2001).load(&Passwords::default()).unwrap(), "ca.crt", Some("Expired")),
        (sign("md5", "root", "-md5", ""), "root.crt", Some("MD5")),
        (sign("mail", "root", "-days 1", "extendedKeyUsage=emailProtection"), "root.crt", Some("InvalidPurpose")),
        (behind(sign("by-a-leaf", "v1", "-days 1", ""), &v1), "root.crt", Some("invalid CA certificate")),
        (CertifiedKey::new(v1.cert.clone(), below.key.clone()), "root.crt", Some("BadSignature")),
    ];
    for (shown, ca, wanted) in cases {
        let (name, refusal) = (principal(&shown.cert[0]), lab.refusal(&shown, ca));
        assert_eq!(refusal.is_some(), wanted.is_some(), "{name:?} under {ca}: {refusal:?}");
        assert!(
            refusal.as_ref().zip(wanted).is_none_or(|(refusal, wanted)| refusal.contains(wanted)),
            "{name:?}: {refusal:?}"
        );
    }
}

#[test]
fn an_expired_ca_is_trusted_as_in_java_but_no_other_expired_certificate_is() {
    let lab = Lab::new();
    let expired_ca = |name: &str, issuer: Option<&CertifiedIssuer<'static, KeyPair>>| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        (params.is_ca, params.not_after) =
            (IsCa::Ca(BasicConstraints::Unconstrained), rcgen::date_time_ymd(2001, 1, 1));
        let key = KeyPair::generate().unwrap();
        lab.write(&format!("{name}.key"), key.serialize_pem());
        let signed = issuer.map_or_else(|| params.self_signed(&key), |issuer| params.signed_by(&key, issuer));
        lab.write(&format!("{name}.crt"), signed.unwrap().pem());
        lab.identity(name).load(&Passwords::default()).unwrap()
    };
    let (root, middle) = (expired_ca("root", None), expired_ca("middle", Some(&lab.ca)));
    let sign = |issuer, flags| lab.sign("own", "/CN=own", issuer, flags, "").load(&Passwords::default()).unwrap();
    let (current, below) = (sign("root", "-days 1"), sign("middle", "-days 1"));
    let cases = [
        (current.clone(), "root.crt", None),
        (CertifiedKey::new([current.cert, root.cert.clone()].concat(), current.key), "root.crt", None),
        (below.clone(), "middle.crt", None),
        (CertifiedKey::new([below.cert, middle.cert].concat(), below.key), "ca.crt", Some(true)),
        (sign("root", "-days 0"), "root.crt", Some(true)),
        (root, "root.crt", Some(true)),
    ];
    for (index, (shown, ca, wanted)) in cases.into_iter().enumerate() {
        assert_eq!(lab.refusal(&shown, ca).map(|refusal| refusal.contains("Expired")), wanted, "case {index}");
    }

    let server = serve(lab.sign("own", "/CN=own", "root", "-days 1", "")).unwrap().current();
    for accepts_expired_ca in [true, false] {
        let client = Client { accepts_expired_ca, ..Client::new(Check::Chain, Some(lab.path("root.crt")), None) };
        let outcome = handshake(client.load().unwrap().0.into(), Arc::clone(&server), "localhost");
        assert_eq!(outcome.is_ok(), accepts_expired_ca, "{outcome:?}");
    }
}

#[test]
fn the_cn_counts_where_no_alternative_name_of_that_kind_is_listed() {
    let lab = Lab::new();
    lab.self_sign("root", "/CN=root");
    let cases: [(&str, &str, &[&str], &[&str]); 6] = [
        ("/CN=other/CN=Kafka.example", "", &["kafka.example", "kafka.example."], &["other", "a.kafka.example"]),
        ("/CN=*.kafka.example", "", &["b1.kafka.example"], &["kafka.example", "a.b1.kafka.example", "b1.kafka.test"]),
        ("/CN=kafka", "subjectAltName=DNS:b*.example,DNS:*", &["b1.example"], &["kafka", "a1.example"]),
        ("/CN=kafka", "subjectAltName=IP:::1", &["kafka", "0::1"], &["127.0.0.1"]),
        ("/CN=127.0.0.1", "subjectAltName=DNS:*.0.0.2", &["127.0.0.1"], &["127.0.0.2"]),
        ("/CN=127.0.0.1", "subjectAltName=IP:127.0.0.2", &["127.0.0.2"], &["127.0.0.1"]),
    ];
    let client = Arc::new(Client::new(Check::ChainAndName, Some(lab.path("root.crt")), None).load().unwrap().0);
    for (subject, extensions, covered, others) in cases {
        let server = serve(lab.sign("broker", subject, "root", "-days 1", extensions)).unwrap().current();
        for host in covered.iter().chain(others) {
            let outcome = handshake(Arc::clone(&client), Arc::clone(&server), host);
            assert_eq!(outcome.is_ok(), covered.contains(host), "{subject} {extensions} as {host}: {outcome:?}");
        }
    }
}

#[test]
fn a_key_that_java_bars_is_refused() {
    let lab = Lab::new();
    let keys = [
        ("rsa:1024", true),
        ("rsa:512", false),
        ("rsa-pss -pkeyopt rsa_keygen_bits:768", false),
        ("ec -pkeyopt ec_paramgen_curve:P-192", false),
    ];
    for (kind, passes) in keys {
        lab.openssl(&format!("req -x509 -newkey {kind} -nodes -subj /CN=own -keyout own.key -out own.crt"));
        let trust = Trust::load(Some(&lab.path("own.crt")), &Passwords::default(), X509PurposeId::SSL_CLIENT).unwrap();
        let outcome = trust.verify(&read_certificates(&lab.path("own.crt")).unwrap()[0], &[]);
        assert_eq!(
            outcome.map_err(|error| error.to_string().contains("too small")),
            if passes { Ok(()) } else { Err(true) },
            "{kind}"
        );
    }
}
