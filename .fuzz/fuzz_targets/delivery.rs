//! Any bytes unpack, decrypt and parse, or are refused. The seeds are encrypted for `key.txt`, which guards nothing.

#![no_main]

use std::sync::LazyLock;

use syncpod::fuzzing::*;

static KEYS: LazyLock<AgeKeys> = LazyLock::new(|| {
    let mut keys = AgeKeys::default();
    keys.add(include_str!("../key.txt")).unwrap();
    keys
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for name in ["x.tar", "x.tgz", "x.yaml.gz"] {
        let unpacked = unpack(name, &[Part::named(name, bytes)], None, &mut (1 << 20));
        for file in unpacked.map(|it| it.files).unwrap_or_default() {
            assert!(!file.folder.split('/').any(|part| part == ".."));
        }
    }
    if let Some(encrypted) = EncryptedFile::recognise(&File::new("a.yaml", bytes.into())) {
        let _ = encrypted.decrypt(&KEYS, true);
        if let Ok((text, decrypted)) = encrypted.decrypt(&KEYS, false) {
            let file = File {
                decrypted,
                ..File::new("a.yaml", text.into())
            };
            let files = vec![file];
            if let Ok(bundle) = Bundle::build(Input {
                files,
                ..Input::default()
            }) {
                bundle.manifests(false).for_each(|it| drop(to_yaml(&it)));
            }
        }
    }
    if let Ok(manifest) = serde_json::from_slice::<OciManifest>(bytes) {
        let _ = (
            manifest.revision(),
            manifest.layers.first().map(|it| it.packaging()),
        );
    }
    let _ = str::from_utf8(bytes).map(str::parse::<Address>);
    if let Ok(Ok(reference)) = str::from_utf8(bytes).map(str::parse::<Reference>) {
        assert_eq!(format!("oci://{reference}").parse(), Ok(reference));
    }
});
