//! A byte of switches, then all that a client sends.

#![no_main]

libfuzzer_sys::fuzz_target!(
    init: gapwatch::seed("from_client", |mode, requests, _| [&[mode], requests].concat()),
    |input: &[u8]| {
        if let [mode, requests @ ..] = input {
            gapwatch::hostile::check(*mode, requests, &[]);
            gapwatch::hostile::check(*mode, &gapwatch::reframed(requests), &[]);
        }
    }
);
