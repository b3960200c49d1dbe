//! Any input loads or is refused, and what loads prints to something with the same hash.
//!
//! An input is manifests, then `sync.yaml`, then values, then each `--set`, with `§` between them.

#![no_main]

use syncpod::fuzzing::{Bundle, File, Input, to_yaml};

fn file(name: &str, bytes: impl Into<Vec<u8>>) -> File {
    File::new(name, bytes.into())
}

fn input(bytes: &[u8]) -> Input {
    let Ok(text) = str::from_utf8(bytes) else {
        return Input {
            files: vec![file("a.yaml", bytes)],
            ..Input::default()
        };
    };
    let mut parts = text.split('§');
    let files = ["a.yaml", "sync.yaml"]
        .into_iter()
        .zip(&mut parts)
        .map(|(name, text)| file(name, text))
        .collect();
    let values = parts
        .next()
        .map(|text| file("values.yaml", text))
        .into_iter()
        .collect();
    Input {
        files,
        values,
        sets: parts.map(Into::into).collect(),
        ..Input::default()
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(bundle) = Bundle::build(input(bytes)) else {
        return;
    };
    let printed = Vec::from_iter(bundle.manifests(true).map(|it| to_yaml(&it))).join("---\n");
    let again = Bundle::build(Input {
        files: vec![file("printed.yaml", &*printed)],
        ..Input::default()
    });
    let again = again.unwrap_or_else(|problems| panic!("{problems}\n{printed}"));
    // A salt is not printed, and the checksums depend on it.
    if !String::from_utf8_lossy(bytes).contains("checksumSalt") {
        assert_eq!(again.hash, bundle.hash, "{printed}");
    }
});
