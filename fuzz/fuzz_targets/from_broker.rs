//! A byte of switches, the client's requests behind their length in two bytes, then all that the broker sends.

#![no_main]

libfuzzer_sys::fuzz_target!(
    init: gapwatch::seed("from_broker", |mode, requests, responses| {
        [&[mode][..], &(requests.len() as u16).to_be_bytes(), requests, responses].concat()
    }),
    |input: &[u8]| {
        if let [mode, high, low, streams @ ..] = input
            && let Some((requests, responses)) = streams.split_at_checked(u16::from_be_bytes([*high, *low]).into())
        {
            gapwatch::hostile::check(*mode, requests, responses);
            gapwatch::hostile::check(*mode, requests, &gapwatch::reframed(responses));
        }
    }
);
