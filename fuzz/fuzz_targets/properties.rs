//! A `--command-config` file, and a JAAS entry. Any bytes may be refused, but a password must come through unchanged.

#![no_main]

#[path = "../../src/properties/mod.rs"]
#[allow(dead_code, unused_imports)]
mod properties;

use properties::Login;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for property in properties::parse(input).unwrap_or_default() {
        assert!((1..=input.len()).contains(&property.line));
        let _ = property.value.parse::<Login>();
    }

    let password = String::from_utf8_lossy(input).replace('\0', "");
    let _ = format!("Module required {password}").parse::<Login>();
    let quoted = password.replace('\\', r"\\").replace('"', r#"\""#);
    let escaped: String = quoted.chars().enumerate().map(|(index, c)| escape(c, index % 7 == 0)).collect();
    let file = format!("sasl.jaas.config = Module required \\\r\n  password=\"{escaped}\";\n");
    let parsed = properties::parse(file.as_bytes()).expect("the file is well formed");
    let login: Login = parsed[0].value.parse().expect("the entry is well formed");
    assert_eq!((parsed.len(), &login.options["password"]), (1, &password));
});

fn escape(c: char, by_number: bool) -> String {
    match c {
        _ if by_number || c.is_control() => {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        }
        '\\' => r"\\".into(),
        _ => c.into(),
    }
}
