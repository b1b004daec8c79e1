use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ClientConnection, Connection, ServerConnection};
use tempfile::TempDir;

use super::*;

mod keeping;
mod peers;

struct Lab {
    dir: TempDir,
    ca: CertifiedIssuer<'static, KeyPair>,
}

impl Lab {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let lab = Self { dir: TempDir::new().unwrap(), ca };
        lab.write("ca.crt", lab.ca.pem());
        lab
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// For localhost, until the start of `year`.
    fn issue(&self, name: &str, year: i32) -> Identity {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.distinguished_name = rcgen::DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Example, Inc.");
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = KeyPair::generate().unwrap();
        Identity {
            certificate: self.write(&format!("{name}.crt"), params.signed_by(&key, &self.ca).unwrap().pem()),
            key: self.write(&format!("{name}.key"), key.serialize_pem()),
        }
    }

    fn openssl(&self, arguments: &str) {
        let output = Command::new("openssl").args(arguments.split(' ')).current_dir(&self.dir).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn client(&self, verify_hostname: bool) -> Arc<ClientConfig> {
        let check = if verify_hostname { Check::ChainAndName } else { Check::Chain };
        Arc::new(Client::new(check, Some(self.path("ca.crt")), None).load().unwrap().0)
    }
}

fn serve(identity: Identity) -> Result<Watched<Server>, Error> {
    Watched::new("test", Server::new(identity))
}

/// The principal of the certificate that the server showed.
fn handshake(client: Arc<ClientConfig>, server: Arc<ServerConfig>, host: &str) -> Result<String, rustls::Error> {
    Ok(principal(&connect(client, server, host)?[0].peer_certificates().unwrap()[0]).unwrap())
}

/// The client's end, and the server's.
fn connect(client: Arc<ClientConfig>, server: Arc<ServerConfig>, host: &str) -> Result<[Connection; 2], rustls::Error> {
    let client = ClientConnection::new(client, host.to_owned().try_into().unwrap()).unwrap();
    let mut ends = [Connection::from(client), ServerConnection::new(server).unwrap().into()];
    for (from, to) in [(0, 1), (1, 0), (0, 1), (1, 0)] {
        let mut bytes = Vec::new();
        while ends[from].write_tls(&mut bytes).unwrap() > 0 {}
        let mut bytes = bytes.as_slice();
        while !bytes.is_empty() {
            ends[to].read_tls(&mut bytes).unwrap();
            ends[to].process_new_packets()?;
        }
    }
    Ok(ends)
}

#[test]
fn pem_is_read_as_editors_and_exports_leave_it() {
    let lab = Lab::new();
    let own = lab.issue("proxy", 2100);
    let [certificate, key] = [own.certificate, own.key].map(|path| fs::read_to_string(path).unwrap());
    let ca = lab.ca.pem();
    let bag = "Bag Attributes\n    friendlyName: proxy\n    localKeyID: 54 69\nsubject=CN = proxy\n";
    let forms = [
        format!("{certificate}{ca}{key}"),
        format!("{key}{ca}{certificate}"),
        format!("{bag}{key}{bag}{certificate}").replace('\n', "\r\n"),
        format!("\u{feff}{certificate}{key}"),
        format!("{certificate}{key}").replace('\n', " \n    "),
        format!("{}{}", certificate.trim(), key.trim()),
    ];
    for form in forms {
        let path = lab.write("both.pem", &form);
        let server = serve(Identity { certificate: path.clone(), key: path }).unwrap();
        let shown = handshake(lab.client(true), server.current(), "localhost");
        assert_eq!(shown.unwrap(), "CN=proxy,O=Example\\, Inc.", "{form}");
    }
}

#[test]
fn the_key_exchange_is_post_quantum_where_the_peer_can() {
    let lab = Lab::new();
    let server = serve(lab.issue("proxy", 2100)).unwrap();
    let [client, _] = connect(lab.client(true), server.current(), "localhost").unwrap();
    assert_eq!(client.negotiated_key_exchange_group().unwrap().name(), rustls::NamedGroup::X25519MLKEM768);
}

#[test]
fn every_key_encoding_is_read() {
    let lab = Lab::new();
    let makers = [
        ("genrsa -traditional -out own.key 2048", "BEGIN RSA PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out own.key", "BEGIN EC PRIVATE KEY"),
        ("ecparam -genkey -name secp384r1 -out own.key", "BEGIN EC PARAMETERS"),
        ("ecparam -genkey -name secp521r1 -out own.key", "BEGIN EC PARAMETERS"),
        ("genpkey -algorithm ed25519 -out own.key", "BEGIN PRIVATE KEY"),
    ];
    for (make, label) in makers {
        lab.openssl(make);
        assert!(fs::read_to_string(lab.path("own.key")).unwrap().contains(label));
        lab.openssl("req -x509 -key own.key -subj /CN=own -out own.crt");
        serve(Identity { certificate: lab.path("own.crt"), key: lab.path("own.key") }).unwrap();
    }
    lab.openssl("x509 -in own.crt -outform DER -out crt.der");
    lab.openssl("pkey -in own.key -outform DER -out key.der");
    serve(Identity { certificate: lab.path("crt.der"), key: lab.path("key.der") }).unwrap();
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_its_mend() {
    let lab = Lab::new();
    let own = lab.issue("own", 2100);
    lab.issue("other", 2100);
    lab.openssl("pkcs12 -export -in own.crt -inkey own.key -passout pass:secret -out own.p12");
    lab.openssl("pkey -in own.key -aes128 -passout pass:secret -out pkcs8.key");
    lab.openssl("ec -in own.key -aes128 -passout pass:secret -out legacy.key");
    lab.write("own.jks", [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2]);
    lab.write("cut.crt", &fs::read(own.certificate).unwrap()[..200]);
    lab.write("empty", "");
    let cases = [
        ("own.jks", "own.key", "cut short"),
        ("own.p12", "own.p12", "it needs its password; see --keystore-password-file"),
        ("own.crt", "pkcs8.key", "it needs its password"),
        ("own.crt", "legacy.key", "it needs its password"),
        ("own.key", "own.crt", "swapped"),
        ("own.crt", "own.crt", "swapped"),
        ("own.crt", "other.key", "belongs to the key"),
        ("cut.crt", "own.key", "cut short"),
        ("empty", "own.key", "is empty"),
        ("own.crt", "absent", "absent: cannot read it"),
    ];
    for (certificate, key, mend) in cases {
        let error = serve(Identity { certificate: lab.path(certificate), key: lab.path(key) }).err().unwrap();
        assert!(error.to_string().contains(mend), "{certificate} {key}: {error}");
    }
}

#[test]
fn a_swapped_symlink_renews_and_a_bad_renewal_changes_nothing() {
    let lab = Lab::new();
    let links = Identity { certificate: lab.path("link.crt"), key: lab.path("link.key") };
    let point = |certificate: &Path, key: &Path| {
        for (target, link) in [(certificate, &links.certificate), (key, &links.key)] {
            symlink(target, lab.path("new")).unwrap();
            fs::rename(lab.path("new"), link).unwrap();
        }
    };
    let (first, second, expired) = (lab.issue("first", 2100), lab.issue("second", 2101), lab.issue("expired", 2001));
    point(&first.certificate, &first.key);
    let watched = serve(links.clone()).unwrap();
    let following = watched.following();
    let served = || handshake(lab.client(true), Arc::clone(&following), "localhost").unwrap();

    for (certificate, key) in [(&second.certificate, &first.key), (&expired.certificate, &expired.key)] {
        point(certificate, key);
        watched.refresh();
        assert!(!watched.renewal_failed(), "one look may fall between two writes");
        watched.refresh();
        assert!(watched.renewal_failed());
        assert!(served().starts_with("CN=first"));
    }

    point(&second.certificate, &second.key);
    watched.refresh();
    assert!(!watched.renewal_failed());
    assert!(served().starts_with("CN=second"));
    assert_eq!(watched.validity().unwrap().until.to_string(), "2101-01-01T00:00:00Z");
}

#[test]
fn without_hostname_verification_the_chain_still_counts() {
    let (lab, stranger) = (Lab::new(), Lab::new());
    let server = serve(lab.issue("broker", 2100)).unwrap().current();
    assert!(handshake(lab.client(true), Arc::clone(&server), "elsewhere").is_err());
    assert!(handshake(lab.client(false), Arc::clone(&server), "elsewhere").is_ok());
    assert!(handshake(stranger.client(false), server, "elsewhere").is_err());
}
