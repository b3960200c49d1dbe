//! Reports of platforms, for the tests of their views.

use super::{PlatformReport, Report, SetReport, SetRow, SetState};

/// `a b:a c:a,b` has three ready sets, each with those that it follows.
pub fn platform(sets: &str) -> PlatformReport {
    let set = |text: &str| {
        let (name, needs) = text.split_once(':').unwrap_or((text, ""));
        SetReport {
            row: SetRow {
                name: name.into(),
                status: SetState::Ready,
                depends_on: needs.split_terminator(',').map(Into::into).collect(),
                waits_for: Vec::new(),
                message: String::new(),
            },
            report: Report {
                set: name.into(),
                ..Report::default()
            },
        }
    };
    PlatformReport {
        platform: "prod".into(),
        cluster: "east".into(),
        ready: true,
        sets: sets.split_whitespace().map(set).collect(),
        ..PlatformReport::default()
    }
}

/// The sets that follow it directly wait.
pub fn fail(platform: &mut PlatformReport, name: &str, message: &str) {
    platform.ready = false;
    for SetReport { row, .. } in &mut platform.sets {
        if row.name == name {
            (row.status, row.message) = (SetState::Failed, message.into());
        } else if row.depends_on.iter().any(|need| need == name) {
            (row.status, row.waits_for) = (SetState::Waiting, vec![name.into()]);
        }
    }
}
