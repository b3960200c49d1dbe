//! What the names of conditions and phases usually mean.

/// What a name says about an object when it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordMeaning {
    Good,
    /// Work is under way, or has yet to start.
    Busy,
    Bad,
    Unknown,
}

const GOOD: &str = "accepted active admitted applied approved attached available bound compliant \
    complete completed configured connected deployed done established finished green healthy \
    installed issued ok online operational passed programmed promoted provisioned published ready \
    reconciled registered resolved stable succeed succeeded success successful successfully synced \
    synchronized uptodate valid validated verified";

/// Good as a phase. As a condition, each may be false of an object that is ready.
const GOOD_PHASES: &str = "created current enabled exists idle initialized insync latest listening \
    live normal open present processed running serving started streaming true up updated watching";

const BUSY: &str = "applying bootstrapping building configuring creating deleting deploying \
    initializing inprogress installing issuing migrating pending processing progressing \
    provisioning queued reconciling recovering remediating restarting restoring rolling scaling starting \
    syncing terminating updating upgrading waiting";

const BAD: &str = "aborted backoff blocked broken canceled cancelled conflict conflicted crashed \
    degraded denied disconnected err error errored errors exceeded expired fail failed failing failure \
    failures fatal faulted invalid lost misconfigured missing offline outofsync red rejected \
    stalled terminal timedout timeout unable unavailable unhealthy unreachable unready \
    unrecoverable unschedulable";

/// Not ready as a phase. As a condition, each may be true of an object that is ready.
const UNREADY_PHASES: &str = "down false inactive init new partial partially paused stopped \
    submitted suspended unknown warning yellow";

/// The words of a name such as `TLSNotReady`, `IN_PROGRESS` or `Setting up primary`, in lower case.
pub struct Words(Vec<String>);

impl Words {
    pub fn of(name: &str) -> Self {
        let letters = name.as_bytes();
        let mut text = String::with_capacity(letters.len() + 4);
        for (index, letter) in letters.iter().enumerate() {
            let follows_lower = index > 0 && letters[index - 1].is_ascii_lowercase();
            let precedes_lower = letters.get(index + 1).is_some_and(u8::is_ascii_lowercase);
            let starts_word = follows_lower || precedes_lower;
            if letter.is_ascii_uppercase() && starts_word {
                text.push(' ');
            }
            text.push(match letter.is_ascii_alphabetic() {
                true => letter.to_ascii_lowercase().into(),
                false => ' ',
            });
        }
        let mut text = Vec::from_iter(text.split_whitespace()).join(" ");
        for phrase in [
            "up to date",
            "in progress",
            "out of sync",
            "in sync",
            "timed out",
            "back off",
        ] {
            if text.contains(phrase) {
                text = text.replace(phrase, &phrase.replace(' ', ""));
            }
        }
        Self(text.split_whitespace().map(String::from).collect())
    }

    /// Whether any word is in a list that spaces separate.
    pub fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_in(list, word))
    }

    pub fn ends_in(&self, list: &str) -> bool {
        self.0.last().is_some_and(|word| is_in(list, word))
    }

    /// Whether the name is a single word of the list.
    pub fn is(&self, list: &str) -> bool {
        self.is_single() && self.has(list)
    }

    pub fn is_single(&self) -> bool {
        self.0.len() == 1
    }

    /// As the type of a condition. Its last word counts most: `ErrorPagesReady` is good.
    pub fn as_condition(&self) -> WordMeaning {
        let plain = if self.ends_in(GOOD) {
            WordMeaning::Good
        } else if self.ends_in(BAD) {
            WordMeaning::Bad
        } else if self.ends_in(BUSY) || (self.ends_in("back down out up") && self.has(BUSY)) {
            WordMeaning::Busy
        } else if self.has(BAD) {
            WordMeaning::Bad
        } else if self.has("ready resolved valid") {
            WordMeaning::Good
        } else {
            WordMeaning::Unknown
        };
        match plain {
            WordMeaning::Good if self.has("no not partially") => WordMeaning::Bad,
            WordMeaning::Bad | WordMeaning::Busy if self.has("no not") => WordMeaning::Good,
            plain => plain,
        }
    }

    /// As a phase, or as a condition's reason. The worst word counts.
    pub fn as_phase(&self) -> WordMeaning {
        let is_gerund = |word: &String| word.ends_with("ing") && !is_in(GOOD_PHASES, word);
        let is_under_way = self.0.first().is_some_and(is_gerund) && !self.ends_in(GOOD);
        if self.has(BAD) {
            WordMeaning::Bad
        } else if is_under_way || self.has(BUSY) || self.has(UNREADY_PHASES) || self.has("not") {
            WordMeaning::Busy
        } else if self.has(GOOD) || self.has(GOOD_PHASES) {
            WordMeaning::Good
        } else {
            WordMeaning::Unknown
        }
    }

    /// Whether a reason says that work has ended well, as `NewReplicaSetAvailable` does.
    pub fn says_done(&self) -> bool {
        self.ends_in(GOOD) && !self.has("not waiting")
    }

    /// Whether the name tells of something achieved, as `RecommendationProvided` does, and not
    /// merely of a start.
    pub fn is_achievement(&self) -> bool {
        let is_participle = self.0.last().is_some_and(|word| word.ends_with("ed"));
        is_participle && !self.is("created initialized scheduled started submitted")
    }
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

#[cfg(test)]
mod tests {
    use super::{WordMeaning::*, *};

    #[test]
    fn a_name_is_read_however_it_is_spelled() {
        for (name, as_condition, as_phase) in [
            ("Ready", Good, Good),
            ("TLSNotReady", Bad, Busy),
            ("ResourcesUpToDate", Good, Good),
            ("UPDATE_IN_PROGRESS", Busy, Busy),
            ("RollingOut", Busy, Busy),
            ("ScalingUp", Busy, Busy),
            ("ErrorOccurred", Bad, Bad),
            ("Setting up primary", Unknown, Busy),
            ("running", Unknown, Good),
            ("Unhealthy", Bad, Bad),
            ("größe", Unknown, Unknown),
            ("", Unknown, Unknown),
        ] {
            let words = Words::of(name);
            let found = (words.as_condition(), words.as_phase());
            assert_eq!(found, (as_condition, as_phase), "{name}");
        }
    }
}
