use std::fs;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches};
use tempfile::TempDir;

use super::*;

fn load(flags: &[&str], variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> Result<Config, String> {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("gapwatch.toml");
    fs::write(&path, file).unwrap();
    let words = [&["run", "--config", path.to_str().unwrap()], flags].concat();
    let matches = Sources::augment_args(Command::new("run")).try_get_matches_from(words).unwrap();
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    let loaded = Sources::from_arg_matches(&matches).unwrap().with_variables(variables).load();
    loaded.map_err(|error| error.to_string().replace(&format!("{}/", dir.path().display()), ""))
}

fn flags(words: &str) -> Result<Config, String> {
    load(&words.split(' ').collect::<Vec<_>>(), &[("GAPWATCH_BOOTSTRAP", "kafka:9092")], "")
}

fn shown(config: &Config, name: &str) -> String {
    (KEYS.iter().find(|key| key.name() == name).unwrap().show)(config).join(" ")
}

#[test]
fn bootstrap_alone_is_enough_and_is_needed() {
    let config = load(&["--bootstrap", "kafka:9092"], &[], "").unwrap();
    assert_eq!(config.changed_keys(&Config::default()), ["bootstrap"]);
    assert_eq!(shown(&config, "listen"), "127.0.0.1:19092");
    assert_eq!(shown(&config, "admin"), "127.0.0.1:9469");
    assert!(load(&[], &[], "").unwrap_err().contains("give --bootstrap HOST:PORT"));
}

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let file = "bootstrap = ['file:1']\nmax_groups = 1_000\nmax-sessions = 1\nmax-routes = 1\nhand-back = true";
    let variables = [("GAPWATCH_MAX_SESSIONS", "2"), ("GAPWATCH_MAX_ROUTES", "2"), ("GAPWATCH_MAX_GROUPS", "")];
    let config = load(&["--max-routes", "3", "--bootstrap", "flag:1", "--hand-back=false"], &variables, file).unwrap();
    assert_eq!((config.max_groups, config.max_sessions, config.max_routes), (1000, 2, 3));
    assert_eq!(shown(&config, "bootstrap"), "flag:1");
    assert!(!config.hand_back);
}

#[test]
fn every_default_reads_back_from_each_source() {
    let defaults = flags("--tracking").unwrap();
    for key in KEYS.iter().filter(|key| key.field != "data_dir") {
        let Some(value) = (key.show)(&defaults).pop() else { continue };
        let (flag, variable) = (format!("--{}", key.name()), key.variable());
        let config =
            load(&["--bootstrap=kafka", &flag, &value], &[(&variable, &value)], format!("{} = {value:?}", key.name()));
        assert!(config.unwrap().changed_keys(&defaults).iter().all(|name| name == "bootstrap"), "{flag}");
    }
}

#[test]
fn the_manual_lists_every_key_with_its_default() {
    let manual =
        ["configuration", "limits"].map(|page| fs::read_to_string(format!("docs/{page}.md")).unwrap()).concat();
    for key in KEYS {
        let start = format!("| `{}` |", key.name());
        let row = manual.lines().find(|line| line.starts_with(&start)).unwrap_or_else(|| panic!("no row {start}"));
        let default = (key.show)(&Config::default()).concat();
        assert!(row.contains(&default), "{row} should show {default}");
    }
}

#[test]
fn addresses_are_read_as_people_paste_them() {
    let pasted = [
        "a:9092,[::1]:9093",
        "PLAINTEXT://a:9092, SASL_SSL://[::1]:9093/",
        " A ; [::1]:9093 ,\r\n",
        "bootstrap.servers=a:9092,[::1]:9093",
        "\"a:9092,[::1]:9093\"",
        "[\"a:9092\", \"[::1]:9093\"]",
    ];
    for text in pasted {
        let config = load(&["--bootstrap", text, "--upstream-tls"], &[], "").unwrap();
        assert_eq!(shown(&config, "bootstrap"), "a:9092 [::1]:9093", "{text}");
        assert_eq!(parse_addresses(text).unwrap()[1], wire::Address { host: "::1".to_owned(), port: 9093 });
    }
    assert_eq!(shown(&flags("--bootstrap a:1, b:2").unwrap(), "bootstrap"), "a:1 b:2");
    assert_eq!(shown(&flags("--listen :5000").unwrap(), "listen"), "0.0.0.0:5000");
    assert_eq!(shown(&flags("--listen 5000").unwrap(), "listen"), "127.0.0.1:5000");
    assert_eq!(shown(&flags("--map a:1=:2=b,c:3=[::]:4").unwrap(), "map"), "a:1=0.0.0.0:2=b:2 c:3=[::]:4");
}

#[test]
fn a_file_is_read_as_any_editor_saves_it() {
    let text = "# é\nbootstrap = \"a:1\"\nretention = \"2d\"\n\n[admin]\nhost = [\"x\"]\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), windows.as_bytes(), &utf16] {
        let config = load(&[], &[], bytes).unwrap();
        assert_eq!((config.retention, config.admin_host), (Duration::from_secs(2 * 86_400), vec!["x".to_owned()]));
    }
}

#[test]
fn a_relative_path_in_the_file_is_beside_the_file() {
    let config = load(&["--tls-key", "key"], &[], "bootstrap = 'a'\ntls-cert = 'cert'").unwrap();
    assert!(config.tls_cert.unwrap().is_absolute());
    assert_eq!(config.tls_key.unwrap(), PathBuf::from("key"));
}

#[test]
fn globs_and_ignore_rules_keep_their_commas() {
    assert_eq!(shown(&flags("--compacted {a,b}-*,c").unwrap(), "compacted"), "{a,b}-* c");
    let wanted = "client-id=tail-*,topic={a,b} group=g";
    assert_eq!(shown(&flags("--ignore client=tail-*,topic={a,b};group=g").unwrap(), "ignore"), wanted);
    let file = "bootstrap = 'a'\n[[ignore]]\nclient_id = 'tail-*'\ntopic = '{a,b}'\n[[ignore]]\ngroup = 'g'";
    assert_eq!(shown(&load(&[], &[], file).unwrap(), "ignore"), wanted);
}

#[test]
fn a_glob_that_cannot_be_compiled_is_refused_under_every_key() {
    let glob = "{a,b".repeat(99) + &"}".repeat(99);
    assert!(Glob::new(&glob).is_ok(), "it must get past the parser");
    let keys = KEYS.iter().filter(|key| key.placeholder == "GLOB").map(|key| (key.name(), glob.clone()));
    for (name, value) in keys.chain([("ignore".to_owned(), format!("topic={glob}"))]) {
        let error = flags(&format!("--{name} {value}")).err().unwrap_or_else(|| panic!("--{name} took it"));
        assert!(error.starts_with(&format!("--{name}")), "{error}");
    }
}

#[test]
fn a_mistake_in_the_file_names_the_key_the_line_and_the_mend() {
    let cases = [
        ("lisen = ':1'", "line 2: there is no key \"lisen\"; did you mean listen?"),
        ("listen = 'localhost'", "line 2: listen: \"localhost\" will not do: it has no port"),
        ("listen = localhost:1", "line 2: listen: "),
        ("listen: \"a:1\"", "lines such as listen = \"value\""),
        ("listen = “a:1”", "use straight quotes"),
        ("listen = ['a:1']", "line 2: listen: write one HOST:PORT here"),
        ("idle-timeout = 30", "line 2: idle-timeout: \"30\" will not do: write a time with its unit"),
        ("idle-timeout = 0", "line 2: idle-timeout: 0 does not mean unlimited"),
        ("max-request-size = 100", "such as 64MiB"),
        ("max-groups = 1.500", "write a whole number"),
        ("map = [\n'a:1=:2',\n'b:1',\n]", "line 4: map: \"b:1\" will not do: write BROKER_HOST:PORT=LISTEN_HOST:PORT"),
        ("data-dir = 'a'\ndata_dir = 'b'", "data-dir is set twice"),
        ("tls-cert = 'a'", "line 2: tls-cert: it needs --tls-key too"),
        ("compacted = '^orders.*$'", "not a regular expression"),
        ("[gapwatch]\nlisten = ':1'", "line 3: there is no key \"gapwatch-listen\"; move listen above"),
        ("[[ignore]]\ngroup = 'g'\nlisten = ':1'", "other keys go above [[ignore]]"),
        ("[[ignore]]", "would silence everything"),
    ];
    for (text, wanted) in cases {
        let error = load(&[], &[], format!("bootstrap = 'a'\n{text}\n")).unwrap_err();
        assert!(error.starts_with("gapwatch.toml, line ") && error.contains(wanted), "{text}: {error}");
    }
}

#[test]
fn a_wrong_flag_or_variable_is_named_as_it_was_given() {
    let cases = [
        ("--bootstrap ::1:9092", "--bootstrap: \"::1:9092\" will not do: it has several colons"),
        ("--bootstrap a:99999", "from 1 to 65535"),
        ("--bootstrap 9092", "it has no host"),
        ("--bootstrap 127.0.0.1:19092", "gapwatch's own --listen address"),
        ("--advertise 0.0.0.0", "clients cannot dial that"),
        ("--map a:1=:2 --map b:1=:2", "used twice"),
        ("--upstream-ca ca.pem", "--upstream-ca: it needs --upstream-tls too"),
        ("--sni-host b{id}.example", "it needs --tls-cert too"),
    ];
    for (words, wanted) in cases {
        assert!(flags(words).unwrap_err().contains(wanted), "{words}: {:?}", flags(words).err());
    }
    assert!(load(&[], &[("GAPWATCH_TRACKING", "nein")], "").unwrap_err().starts_with("GAPWATCH_TRACKING: "));
}

#[test]
fn a_client_certificate_is_lent_only_on_purpose() {
    let upstream = "--upstream-tls --upstream-cert c --upstream-key k";
    assert!(flags(upstream).unwrap_err().contains("--lend-upstream-identity"));
    assert!(flags(&format!("{upstream} --tls-cert c --tls-key k")).is_err());
    assert!(flags(&format!("{upstream} --tls-cert c --tls-key k --tls-client-ca a")).is_err());
    assert!(flags(&format!("{upstream} --lend-upstream-identity")).is_ok());
}

#[test]
fn identities_are_kept_in_one_way_and_only_for_verified_clients() {
    let (signer, folder) = ("--upstream-signer-cert c --upstream-signer-key k", "--upstream-identities d");
    let tls = "--upstream-tls --tls-cert c --tls-key k";
    for way in [signer, folder] {
        assert!(flags(&format!("{tls} {way}")).unwrap_err().contains("needs --tls-client-ca"));
        assert!(flags(&format!("{tls} {way} --tls-client-ca a")).is_ok());
    }
    assert!(flags(&format!("{tls} {signer} {folder} --tls-client-ca a")).unwrap_err().contains("keep one"));
}

#[test]
fn a_tls_listener_is_not_dialled_in_plaintext() {
    for broker in ["SSL://a:9093", "a:9092,sasl_ssl://b"] {
        assert!(flags(&format!("--bootstrap {broker}")).unwrap_err().contains("set --upstream-tls"));
    }
    assert!(flags("--bootstrap SASL_PLAINTEXT://a").is_ok());
}

#[test]
fn no_message_quotes_a_secret() {
    for line in ["admin-token = 'hunter2 x'", "admin-token = hunter2", "postgres-url = 'mysql://u:hunter2@h'"] {
        let error = load(&[], &[], format!("bootstrap = 'a'\n{line}")).unwrap_err();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }
    let config = flags("--admin-token hunter2 --postgres-url postgres://u:hunter2@h/d").unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
    assert!(KEYS.iter().all(|key| !(key.show)(&config).concat().contains("hunter2")));
}

#[test]
fn the_token_file_may_end_in_a_newline() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "s3cret\r\n").unwrap();
    let config = flags(&format!("--admin-token-file {}", file.path().display())).unwrap();
    assert_eq!(config.admin_settings().token.as_deref(), Some("s3cret"));
}

#[test]
fn a_reload_keeps_what_needs_a_restart() {
    let mut config = flags("--listen :1 --max-groups 5").unwrap();
    assert_eq!(config.keep_fixed(&flags("--listen :2").unwrap()), ["listen"]);
    assert_eq!((config.listen.0.port, config.max_groups), (2, 5));
}

#[test]
fn only_a_near_miss_among_the_variables_is_reported() {
    let names = ["GAPWATCH_BOOSTRAP", "GAPWATCH_PORT", "GAPWATCH_SERVICE_HOST", "GAPWATCH_ADMIN_CA", "GAPWATCH_CONFIG"];
    let sources = Sources::default().with_variables(names.map(|name| (name.to_owned(), "x".to_owned())));
    assert_eq!(sources.misspelt_variables(), ["GAPWATCH_BOOSTRAP is no setting; did you mean GAPWATCH_BOOTSTRAP?"]);
}

#[test]
fn a_rule_that_spells_out_a_long_name_matches_what_is_kept_of_it() {
    let long = "é".repeat(200);
    let [kept, other] = [long.clone(), format!("{long}2")].map(|name| crate::wire::bounded(name.as_bytes(), 255));
    let given =
        format!("--consumer name=a,client-id={long},group={long},principal={long} --hold t --hold-fatal {long}");
    let settings = flags(&given).unwrap().tracker_settings().ledger;
    let rule = &settings.consumers[0];
    for glob in [&rule.client_id, &rule.group, &rule.principal].map(|glob| glob.as_ref().unwrap()) {
        assert!(glob.is_match(&*kept) && !glob.is_match(&*other));
    }
    assert!(settings.guard.fatal.is_match(&*kept) && !settings.guard.fatal.is_match(&*other));
}

#[test]
fn rules_for_consumers_and_expiring_rules_read_the_same_from_flags_and_tables() {
    let file = "bootstrap = 'a'\n[[consumer]]\nclient_id = 'task-*'\nname = 'ingest'\nowner = 'search'\n\
                [[ignore]]\nkind = 'jump'\nhost = '10.*'\nuntil = 2027-01-15";
    let given = "--consumer owner=search,name=ingest,client-id=task-* --ignore expires=2027-01-15T01:00+01:00,host=10.*,kind=jump";
    for config in [load(&[], &[], file).unwrap(), flags(given).unwrap()] {
        assert_eq!(shown(&config, "consumer"), "client-id=task-*,name=ingest,owner=search");
        assert_eq!(shown(&config, "ignore"), "kind=jump,host=10.*,until=2027-01-15T00:00:00Z");
        assert!(config.tracker_settings().ledger.consumers[0].client_id.as_ref().unwrap().is_match("task-7"));
    }
    assert_eq!(load(&[], &[], "bootstrap = 'a'\n[consumer]\nidle = '7s'").unwrap().consumer_idle.as_secs(), 7);
    for (given, words) in [
        ("--consumer client-id=a", "a name, an owner, or both"),
        ("--consumer name=a", "all readers one"),
        ("--ignore until=2027-01-15", "silence everything"),
        ("--ignore group=a,until=7d", "a date or a time"),
        ("--ignore kind=jumps", "reset_skip"),
    ] {
        let problem = flags(given).unwrap_err().to_string();
        assert!(problem.contains(words), "{problem}");
    }
}

#[test]
fn a_webhook_is_a_url_or_a_table_and_is_never_quoted() {
    let file = "bootstrap = 'a'\n[[webhook]]\nurl = 'https://hooks.slack.com/services/s3cret?a=1,2'\nowner = '{a,b}'\n\
                [[webhook]]\nrouting_key = 's3cret'\nverdict = '*'";
    let given = "--webhook https://hooks.slack.com/services/s3cret?a=1,2,owner={a,b};routing-key=s3cret,verdict=*";
    let config = flags(given).unwrap();
    assert_eq!(config.webhook, load(&[], &[], file).unwrap().webhook);
    let wanted = "url=(hidden),format=slack,owner={a,b} url=(hidden),format=pagerduty,verdict=*";
    assert_eq!(shown(&config, "webhook"), wanted);
    assert!(!format!("{config:?}").contains("s3cret"));
    assert_eq!(config.webhook_settings().page_url, "http://127.0.0.1:9469");
    for (given, words) in [
        ("host/s3cret?token=s3cret", "starts with https://"),
        ("http://a/s3cret,http://b/s3cret", "semicolon"),
        ("http://a/s3cret,format=teams", "json, slack or pagerduty"),
        ("https://events.pagerduty.com/s3cret", "routing-key"),
        ("http://a/s3cret,verdict=lost", "{loss,suspect}"),
    ] {
        let problem = flags(&format!("--webhook {given}")).unwrap_err();
        assert!(problem.contains(words) && !problem.contains("s3cret"), "{problem}");
    }
}
