//! The stored form of a bundle, which every later release must read: JSON lines in gzip.
//!
//! The first line is a [`Header`], and each of the others a [`StoredObject`], in the order of their keys.
//! A copy in another Namespace has no header, and a manifest on each line.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    sync::Arc,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::outline;
use crate::{
    bundle,
    cluster::ApiError,
    health::{RuleSpec, UserRules},
    inventory::Owner,
    object::{Checksum, Digest, Hook, Key, Object, Order, Origin, secret::DecryptedFields},
    plan::{DesiredBundle, Provenance},
};

const FORMAT: u32 = 1;
/// Half of what a Secret can hold.
const CHUNK_BYTES: usize = 512 << 10;
/// Ten revisions of this size are what a small etcd can bear.
const MAX_CHUNKS: usize = 32;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    format: u32,
    #[serde(default)]
    wait_all: bool,
    #[serde(default)]
    health: Value,
}

/// A manifest, with what the loader found out about it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredObject<'a> {
    #[serde(borrow)]
    manifest: &'a RawValue,
    /// Set if `manifest` has only the object's kind and metadata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
    /// Beside a digest: the whole manifest, with its Secret values hidden. Early releases left it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    redacted: Option<Value>,
    /// The file and the line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<(Arc<str>, usize)>,
    /// Each annotation, and the config that it stands for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    checksums: Vec<(String, Key)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wave: Option<i32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    depends_on: Vec<Key>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    local: bool,
    #[serde(default, skip_serializing_if = "DecryptedFields::is_empty")]
    decrypted: DecryptedFields,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it has more than {} MiB when compressed", (MAX_CHUNKS * CHUNK_BYTES) >> 20)]
    TooLarge,
    #[error("the server did not take its Secrets in time")]
    TimedOut,
    #[error("{0} exists and is not a part of this set's history; rename it")]
    NameInUse(Key),
    #[error("{0}; apply the roles of --print-rbac, or give --history 0")]
    Denied(ApiError),
    #[error(transparent)]
    Api(ApiError),
    #[error(transparent)]
    Encoding(#[from] io::Error),
}

/// Why stored bytes are not a bundle. No variant quotes them.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("its Secrets are damaged")]
    Damaged,
    #[error("it has format {0}, which is newer than this program's; upgrade sync")]
    Newer(u32),
}

pub struct Packed {
    pub chunks: Vec<Vec<u8>>,
    /// The objects whose Secret values the chunks lack.
    pub outlined: Vec<Arc<Object>>,
}

pub struct UnpackedBundle {
    pub bundle: DesiredBundle,
    /// One for each of its objects that has no content.
    pub outlines: Vec<ObjectOutline>,
}

/// An object that is stored without its Secret values.
pub struct ObjectOutline {
    pub key: Key,
    pub version: String,
    pub digest: Digest,
    pub is_hook: bool,
    line: String,
}

impl ObjectOutline {
    /// The whole object, if this is its manifest.
    pub fn completed(&self, manifest: &Value) -> Option<Object> {
        let whole = read_object(&self.line, Some(manifest));
        whole.filter(|object| object.digest == self.digest)
    }

    /// The whole object, if the live one still has its values.
    pub fn rebuilt(&self, live: &Value) -> Option<Object> {
        let stored: StoredObject = serde_json::from_str(&self.line).ok()?;
        self.completed(&match stored.redacted {
            Some(redacted) => outline::filled(&redacted, live),
            None => outline::guessed(&serde_json::from_str(stored.manifest.get()).ok()?, live),
        })
    }
}

type Packer = BufWriter<GzEncoder<Vec<u8>>>;

/// Unless `with_secrets`, an object outside the owner's Namespace that has Secret values is stored without them.
pub fn pack(
    bundle: &DesiredBundle,
    owner: &Owner,
    with_secrets: bool,
) -> Result<Packed, StoreError> {
    let (mut out, mut outlined) = (packer(), Vec::new());
    let header = Header {
        format: FORMAT,
        wait_all: bundle.wait_all,
        health: bundle.health.specs().clone(),
    };
    write_line(&mut out, &header)?;
    for object in &bundle.objects {
        let is_elsewhere = matches!(object.key.namespace(), Some(it) if it != owner.namespace);
        let redacted = (is_elsewhere && !with_secrets).then(|| object.redacted());
        let redacted = redacted.filter(|redacted| *redacted != object.value());
        outlined.extend(redacted.is_some().then(|| object.clone()));
        write_object(&mut out, object, redacted)?;
        check_size(&out)?;
    }
    let chunks = into_chunks(out)?;
    Ok(Packed { chunks, outlined })
}

/// The chunks of a copy. There are none for no objects.
pub fn pack_copy(objects: &[Arc<Object>]) -> Result<Vec<Vec<u8>>, StoreError> {
    if objects.is_empty() {
        return Ok(Vec::new());
    }
    let mut out = packer();
    for object in objects {
        writeln!(out, "{}", object.text())?;
        check_size(&out)?;
    }
    into_chunks(out)
}

/// How many chunks a text of this size takes if it cannot be compressed.
pub fn most_chunks(bytes: usize) -> usize {
    bytes.div_ceil(CHUNK_BYTES).min(MAX_CHUNKS)
}

fn packer() -> Packer {
    BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(3)))
}

fn check_size(out: &Packer) -> Result<(), StoreError> {
    match out.get_ref().get_ref().len() > MAX_CHUNKS * CHUNK_BYTES {
        true => Err(StoreError::TooLarge),
        false => Ok(()),
    }
}

fn into_chunks(out: Packer) -> Result<Vec<Vec<u8>>, StoreError> {
    let bytes = out.into_inner().map_err(io::Error::from)?.finish()?;
    Ok(bytes.chunks(CHUNK_BYTES).map(Vec::from).collect())
}

fn write_object(out: &mut impl Write, object: &Object, redacted: Option<Value>) -> io::Result<()> {
    let digest = redacted.is_some().then(|| object.digest.to_string());
    let outline = |manifest: &Value| {
        let [api_version, kind, metadata] =
            ["apiVersion", "kind", "metadata"].map(|it| &manifest[it]);
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).to_string()
    };
    let text = redacted.as_ref().map(outline);
    let text = text.map_or_else(|| object.text(), Into::into);
    let checksum = |it: &Checksum| (it.annotation.clone(), it.config.clone());

    let stored = StoredObject {
        manifest: serde_json::from_str(&text)?,
        digest,
        redacted,
        origin: object.origin.clone().map(|it| (it.file, it.line)),
        checksums: object.checksums.iter().map(checksum).collect(),
        wave: object.directives.order.as_ref().and_then(|it| it.wave),
        depends_on: object.directives.depends_on().to_vec(),
        local: object.directives.local,
        decrypted: object.directives.decrypted.clone(),
    };
    write_line(out, &stored)
}

fn write_line(out: &mut impl Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    writeln!(out)
}

/// The bundle in these bytes, which must have this hash.
pub fn unpack(bytes: &[u8], hash: &str) -> Result<UnpackedBundle, Unreadable> {
    let mut lines = lines(bytes);
    let first = lines.next().and_then(Result::ok).unwrap_or_default();
    let header: Header = serde_json::from_str(&first).map_err(|_| Unreadable::Damaged)?;
    if header.format > FORMAT {
        return Err(Unreadable::Newer(header.format));
    }
    let mut rules = UserRules::default();
    for spec in Vec::<RuleSpec>::deserialize(&header.health).map_err(|_| Unreadable::Damaged)? {
        rules.add(&spec).map_err(|_| Unreadable::Damaged)?;
    }
    let (mut objects, mut outlines) = (Vec::new(), Vec::new());
    for line in lines {
        let line = line.map_err(|_| Unreadable::Damaged)?;
        let object = read_object(&line, None).ok_or(Unreadable::Damaged)?;
        outlines.extend((!object.has_content()).then(|| ObjectOutline {
            key: object.key.clone(),
            version: object.version().into(),
            digest: object.digest,
            is_hook: object.directives.hook.is_some(),
            line,
        }));
        objects.push(Arc::new(object));
    }
    let found = bundle::hash(objects.iter().map(|object| object.digest));
    if found.to_string() != hash {
        return Err(Unreadable::Damaged);
    }
    let bundle = DesiredBundle {
        objects,
        hash: found,
        health: rules.into_check(),
        wait_all: header.wait_all,
        no_hooks: false,
        empty_file: None,
        provenance: Provenance::Stored,
    };
    Ok(UnpackedBundle { bundle, outlines })
}

/// The manifests of a copy by their digests, as far as it can be read.
pub fn unpack_copy(bytes: &[u8]) -> HashMap<Digest, Value> {
    let manifests = lines(bytes).map_while(|line| serde_json::from_str(&line.ok()?).ok());
    manifests.map(|it| (Digest::of(&it), it)).collect()
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = io::Result<String>> {
    BufReader::new(GzDecoder::new(bytes).take(MAX_UNPACKED_BYTES)).lines()
}

/// `whole` takes the place of an outline.
fn read_object(line: &str, whole: Option<&Value>) -> Option<Object> {
    let stored: StoredObject = serde_json::from_str(line).ok()?;
    let manifest: Value = match whole {
        Some(whole) => whole.clone(),
        None => serde_json::from_str(stored.manifest.get()).ok()?,
    };
    let origin = stored.origin.map(|(file, line)| Origin { file, line });
    let mut object = Object::new(&manifest, origin).ok()?;
    if let Some(digest) = stored.digest.filter(|_| whole.is_none()) {
        object = object.without_content();
        object.digest = Digest::parse(&digest)?;
        object.placeholder = None;
    }
    let checksums = stored.checksums.into_iter();
    object.checksums =
        Vec::from_iter(checksums.map(|(annotation, config)| Checksum { annotation, config }));
    let order = Order {
        wave: stored.wave,
        depends_on: stored.depends_on,
    };
    object.directives.order = (order != Order::default()).then(|| order.into());
    object.directives.hook = Hook::read(&manifest["metadata"]).ok()?.map(Box::new);
    object.directives.decrypted = stored.decrypted;
    if stored.local {
        object.directives.mark_local();
    }
    Some(object)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bundle::{Bundle, File, Input};

    const SETTINGS: &str = "{wait: all, health: [{apiVersion: x.test/v1, current: status.ok}]}";
    const MANIFESTS: &str = "\
{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: far, annotations: {syncpod.dev/wave: '-1'}}, data: {k: aHVzaA==}}
---
{apiVersion: v1, kind: Secret, metadata: {name: b}, data: {k: b3Blbg==}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c, annotations: {config.kubernetes.io/local-config: 'true'}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {generateName: d-, annotations: {helm.sh/hook: pre-delete}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e, annotations: {syncpod.dev/depends-on: Secret/b}},
 spec: {template: {spec: {volumes: [{secret: {secretName: b}}]}}}}
";
    /// Every later release must read this.
    const FORMAT_1: &str = include_str!("format-1.jsonl");

    fn loaded() -> DesiredBundle {
        let file = |(name, text): (&str, &str)| File::new(name, text.into());
        let files = [("sync.yaml", SETTINGS), ("all.yaml", MANIFESTS)]
            .map(file)
            .into();
        let bundle = Bundle::build(Input {
            files,
            ..Input::default()
        })
        .unwrap();
        DesiredBundle {
            objects: bundle.objects,
            hash: bundle.hash,
            health: bundle.health,
            wait_all: bundle.wait_all,
            no_hooks: false,
            empty_file: None,
            provenance: Provenance::Stored,
        }
    }

    fn packed(with_secrets: bool) -> Vec<u8> {
        let owner = Owner::new("web", "ops");
        pack(&loaded(), &owner, with_secrets)
            .unwrap()
            .chunks
            .concat()
    }

    fn gzip(text: &str) -> Vec<u8> {
        let mut out = GzEncoder::new(Vec::new(), Compression::best());
        out.write_all(text.as_bytes()).unwrap();
        out.finish().unwrap()
    }

    #[test]
    fn format_1_is_frozen_and_has_no_value_from_another_namespace() {
        let written = io::read_to_string(GzDecoder::new(&packed(false)[..])).unwrap();
        let redacted = concat!(
            r#""redacted":{"apiVersion":"v1","data":{"k":"*** REDACTED ***"},"kind":"Secret","#,
            r#""metadata":{"annotations":{"syncpod.dev/wave":"-1"},"name":"a","namespace":"far"}},"#,
        );
        assert!(written.contains(redacted), "{written}");
        assert_eq!(written.replace(redacted, ""), FORMAT_1);
        assert!(!written.contains("aHVzaA"));

        let original = loaded();
        let read = unpack(&gzip(FORMAT_1), &original.hash.to_string()).unwrap();
        let read = read.bundle;
        assert!(read.wait_all && read.health == original.health);
        for (read, original) in read.objects.iter().zip(&original.objects) {
            match original.key.namespace() {
                Some(_) => assert_eq!(**read, original.without_content()),
                None => assert_eq!(read, original),
            }
        }
    }

    #[test]
    fn with_secrets_every_object_comes_back() {
        let original = loaded();
        let read = unpack(&packed(true), &original.hash.to_string()).unwrap();
        assert_eq!(read.bundle.objects, original.objects);
    }

    #[test]
    fn an_outline_is_completed_only_by_its_own_values() {
        // Every later release must read this.
        const COPY: &str = concat!(
            r#"{"apiVersion":"v1","data":{"k":"aHVzaA=="},"kind":"Secret","metadata":"#,
            r#"{"annotations":{"syncpod.dev/wave":"-1"},"name":"a","namespace":"far"}}"#,
            "\n",
        );
        let original = loaded();
        let read = unpack(&packed(false), &original.hash.to_string()).unwrap();
        let (outline, far) = (&read.outlines[0], &original.objects[4..]);
        let written = pack_copy(far).unwrap().concat();
        assert_eq!(
            io::read_to_string(GzDecoder::new(&written[..])).unwrap(),
            COPY
        );

        let copied = &unpack_copy(&gzip(COPY))[&outline.digest];
        assert_eq!(outline.completed(copied).as_ref(), Some(&*far[0]));
        let live = |value: &str| outline.rebuilt(&json!({"data": {"k": value}}));
        assert_eq!(live("aHVzaA==").as_ref(), Some(&*far[0]));
        assert_eq!(live("b3RoZXI="), None);
    }

    #[test]
    fn bytes_that_were_changed_or_cut_are_never_another_bundle() {
        let (bytes, original) = (packed(true), loaded());
        let hash = original.hash.to_string();
        for at in 0..bytes.len() {
            assert!(unpack(&bytes[..at], &hash).is_err(), "cut at {at}");
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            // Some bytes of gzip's header mean nothing.
            let read = unpack(&changed, &hash).ok();
            assert!(read.is_none_or(|read| read.bundle.objects == original.objects));
        }
        let error = |text: &str, hash: &str| unpack(&gzip(text), hash).err();
        assert_eq!(error(FORMAT_1, "00"), Some(Unreadable::Damaged));
        assert_eq!(error(r#"{"format":2}"#, &hash), Some(Unreadable::Newer(2)));
    }
}
