//! The size, inode and times of a bundle's files, which show whether they have changed and whether the change is
//! complete.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, Metadata},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;

use super::walk::Walk;

/// How long a file that is written in place must stay unchanged to count as complete.
pub const QUIET: Duration = Duration::from_secs(2);

/// Two are equal unless a file was edited, added, removed or swapped in between. Pipes are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// By the hash of the path, which keeps the snapshot of a large tree small.
    files: HashMap<u64, Stamp>,
    errors: Vec<u64>,
    /// The files that a renderer has read, also by the hash of the path.
    reached: HashMap<u64, Stamp>,
}

/// The paths that a renderer has asked for.
#[derive(Clone, Default)]
pub struct Reached {
    paths: Arc<Mutex<BTreeMap<PathBuf, FirstLook>>>,
    /// For one set of a platform: the platform's list, which gets every path too.
    all: Option<Box<Reached>>,
}

#[derive(Clone, Copy)]
struct FirstLook {
    /// Whether it is a folder whose entries were read, so that a new one is a change.
    is_listed: bool,
    stamp: Option<Stamp>,
}

pub struct ReachedStamps(HashMap<u64, Stamp>);

impl Reached {
    /// An empty list that also adds each of its paths to this one.
    pub fn part(&self) -> Self {
        Self {
            paths: Arc::default(),
            all: Some(self.clone().into()),
        }
    }

    pub fn note(&self, path: &Path) {
        let look = || FirstLook::at(path, false);
        self.paths.lock().entry(path.into()).or_insert_with(look);
        self.all.iter().for_each(|all| all.note(path));
    }

    pub fn note_folder(&self, path: &Path) {
        let mut paths = self.paths.lock();
        if !paths.get(path).is_some_and(|first| first.is_listed) {
            paths.insert(path.into(), FirstLook::at(path, true));
        }
        self.all.iter().for_each(|all| all.note_folder(path));
    }

    /// Each path, and whether its entries were read.
    pub fn looks(&self) -> Vec<(PathBuf, bool)> {
        let paths = self.paths.lock();
        Vec::from_iter(paths.iter().map(|(path, it)| (path.clone(), it.is_listed)))
    }

    pub fn clear(&self) {
        self.paths.lock().clear();
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.paths.lock().keys().cloned().collect()
    }

    pub fn as_read(&self) -> ReachedStamps {
        self.stamps(|_, first| first)
    }

    pub fn now(&self) -> ReachedStamps {
        self.stamps(|path, first| FirstLook::at(path, first.is_listed))
    }

    fn stamps(&self, look: impl Fn(&Path, FirstLook) -> FirstLook) -> ReachedStamps {
        let paths = self.paths.lock();
        let stamps = paths
            .iter()
            .filter_map(|(path, first)| Some((hash(path), look(path, *first).stamp?)));
        ReachedStamps(stamps.collect())
    }
}

impl FirstLook {
    fn at(path: &Path, is_listed: bool) -> Self {
        let stamp = fs::metadata(path)
            .ok()
            .map(|metadata| match metadata.is_dir() && !is_listed {
                true => Stamp::OF_FOLDER,
                false => Stamp::of(path, &metadata),
            });
        Self { is_listed, stamp }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    real_path: u64,
    inode: u64,
    length: u64,
    /// The last write to the content.
    modified: SystemTime,
    /// The last write or rename.
    changed: SystemTime,
}

impl Snapshot {
    pub(in crate::source) fn of(walks: &[&Walk]) -> Self {
        let files = walks.iter().flat_map(|walk| &walk.files);
        let errors = walks.iter().flat_map(|walk| &walk.errors);
        Self {
            files: files
                .filter(|found| found.metadata.is_file())
                .map(|found| {
                    (
                        hash(&found.path),
                        Stamp::of(&found.real_path, &found.metadata),
                    )
                })
                .collect(),
            errors: errors
                .map(|(path, error)| hash((path, error.kind())))
                .collect(),
            reached: HashMap::new(),
        }
    }

    pub(in crate::source) fn with(self, ReachedStamps(reached): ReachedStamps) -> Self {
        Self { reached, ..self }
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// How much longer the files must stay as they are until the newest has been quiet.
    pub fn time_until_quiet(&self, now: SystemTime) -> Duration {
        let ages = self
            .files
            .values()
            .chain(self.reached.values())
            .map(|stamp| now.duration_since(stamp.modified));
        let youngest = ages.map(Result::unwrap_or_default).min();
        QUIET.saturating_sub(youngest.unwrap_or(QUIET))
    }

    /// Whether the change is atomic, so that a reload need not wait: a link was swapped, or files were renamed into
    /// place after they had been unchanged for [`QUIET`].
    pub fn is_complete_change_from(&self, before: &Self) -> bool {
        let changed = || {
            let pairs = self
                .files
                .iter()
                .map(|(path, new)| (before.files.get(path), new));
            pairs.filter(|(old, new)| *old != Some(*new))
        };
        let is_swap =
            changed().any(|(old, new)| old.is_some_and(|old| old.real_path != new.real_path));
        let has_removals = before
            .files
            .keys()
            .any(|path| !self.files.contains_key(path));
        let are_whole = changed().all(|(old, new)| match old {
            Some(old) if old.real_path != new.real_path => true,
            Some(old) => old.inode != new.inode && new.was_quiet_when_moved(),
            None => is_swap || new.was_quiet_when_moved(),
        });
        let has_others = has_removals || self.reached != before.reached;
        are_whole && self.errors.is_empty() && (is_swap || !has_others)
    }
}

impl Stamp {
    /// For a folder whose entries were not read, so only its existence matters.
    const OF_FOLDER: Self = Self {
        real_path: 0,
        inode: 0,
        length: 0,
        modified: SystemTime::UNIX_EPOCH,
        changed: SystemTime::UNIX_EPOCH,
    };

    fn of(real_path: &Path, metadata: &Metadata) -> Self {
        let modified = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        let (inode, changed) = inode_and_change_time(metadata).unwrap_or((0, modified));
        Self {
            real_path: hash(real_path),
            inode,
            length: metadata.len(),
            modified,
            changed,
        }
    }

    fn was_quiet_when_moved(&self) -> bool {
        let gap = self.changed.duration_since(self.modified);
        gap.is_ok_and(|gap| gap >= QUIET)
    }
}

fn inode_and_change_time(metadata: &Metadata) -> Option<(u64, SystemTime)> {
    let since_epoch = Duration::new(
        metadata.ctime().try_into().ok()?,
        metadata.ctime_nsec().try_into().ok()?,
    );
    Some((
        metadata.ino(),
        SystemTime::UNIX_EPOCH.checked_add(since_epoch)?,
    ))
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// Each file is its path, real path, inode, and the seconds of its last write and rename.
    fn snapshot(files: &[[u64; 5]]) -> Snapshot {
        let stamp = |&[path, real_path, inode, modified, changed]: &[u64; 5]| {
            let stamp = Stamp {
                real_path,
                inode,
                length: 1,
                modified: at(modified),
                changed: at(changed),
            };
            (path, stamp)
        };
        Snapshot {
            reached: HashMap::new(),
            files: files.iter().map(stamp).collect(),
            errors: Vec::new(),
        }
    }

    #[test]
    fn only_a_swap_or_a_move_of_quiet_files_is_complete_at_once() {
        let (a, b) = ([1, 1, 1, 0, 0], [2, 2, 2, 0, 0]);
        for (change, files, expected) in [
            ("written in place", vec![a, [2, 2, 2, 9, 9]], false),
            (
                "written in place and backdated",
                vec![a, [2, 2, 2, 1, 9]],
                false,
            ),
            ("removed and written anew", vec![a, [2, 2, 3, 9, 9]], false),
            ("added", vec![a, b, [3, 3, 3, 9, 9]], false),
            ("removed", vec![a], false),
            ("moved over", vec![a, [2, 2, 3, 1, 9]], true),
            ("moved in", vec![a, b, [3, 3, 3, 1, 9]], true),
            ("swapped", vec![[1, 4, 4, 9, 9], [3, 5, 5, 9, 9]], true),
            (
                "swapped beside a write",
                vec![[1, 4, 4, 9, 9], [2, 2, 2, 9, 9]],
                false,
            ),
        ] {
            let is_complete = snapshot(&files).is_complete_change_from(&snapshot(&[a, b]));
            assert_eq!(is_complete, expected, "{change}");
        }
    }

    #[test]
    fn the_newest_file_decides_how_long_to_wait_and_a_fast_clock_adds_nothing() {
        let files = snapshot(&[[1, 1, 1, 0, 0], [2, 2, 2, 100, 100]]);
        let waits = [50, 100, 101, 102].map(|now| files.time_until_quiet(at(now)).as_secs());
        assert_eq!(waits, [2, 2, 1, 0]);
    }
}
