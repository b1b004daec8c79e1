//! A setting's list of addresses. Any text may be refused, but what is accepted must mean the same when written back.

#![no_main]

#[path = "../../src/config/text.rs"]
mod text;

libfuzzer_sys::fuzz_target!(|input: &str| {
    for part in text::split(input, |character| character == ',') {
        assert!(!part.is_empty() && text::Quoted(part).to_string().starts_with('"'));
        if let Ok((host, Some(port))) = text::host_and_port(part) {
            let written = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
            assert_eq!(text::host_and_port(&written), Ok((host, Some(port))));
        }
    }
});
