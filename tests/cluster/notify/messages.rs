//! `--notify`, against a mock of Slack.

use std::{net::TcpListener, ops::Deref};

use super::files::SecretFile;
use crate::harness::{platform::*, *};

const TOKEN: &str = "/services/T0/B0/hush";

struct Slack {
    mock: Mock,
    file: SecretFile,
}

impl Slack {
    fn start() -> Self {
        let mock = Mock::http();
        let file = SecretFile::new("notify", &(mock.url() + TOKEN));
        Self { mock, file }
    }

    fn events(&self) -> Vec<String> {
        let requests = self.requests().into_iter();
        requests.map(|it| it.json().text("/event").into()).collect()
    }

    /// Waits until these are all the messages so far, and returns the last.
    #[track_caller]
    fn wait_for(&self, events: &[&str]) -> Value {
        eventually("the messages arrive", || {
            self.events().len() >= events.len()
        });
        assert_eq!(self.events(), events);
        self.requests().last().unwrap().json()
    }
}

impl Deref for Slack {
    type Target = Mock;

    fn deref(&self) -> &Mock {
        &self.mock
    }
}

fn ledger(s: &Scenario) -> Value {
    s.cluster.get(&s.record())["metadata"]["annotations"]["syncpod.dev/notified"].take()
}

#[test]
fn a_pod_tells_each_event_once_whatever_another_receiver_does() {
    let (s, slack) = (Scenario::shared(), Slack::start());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let hanging = SecretFile::new(
        "notify",
        &format!("http://{}{TOKEN}", silent.local_addr().unwrap()),
    );
    let flags = [
        &*slack.file.flag,
        &hanging.flag,
        "--leader-elect",
        "--rollback-on-failure",
        "--timeout=4s",
        "--cluster-name=east",
    ];
    s.release([config_map("settings", "1")])
        .sync_with(&["--wait"]);
    assert_eq!(ledger(&s), Value::Null);
    let pod = s.daemon(&flags);
    let before = eventually("it has a ledger", || {
        Some(ledger(&s)).filter(Value::is_string)
    });

    let bait = "<!channel> @here https://bait.test/a";
    s.treat_pods("bad", Pods::waiting("ImagePullBackOff", bait));
    s.release([config_map("settings", "2"), deployment("bad")]);
    let message = slack.wait_for(&["rolled-back"]);
    assert_eq!(
        (
            message.text("/cluster"),
            message.text("/set"),
            &message["revision"]
        ),
        ("east", &*s.name, &json!(2))
    );
    assert!(message.text("/causes/0").contains(bait), "{message}");
    let text = message.text("/text");
    assert!(
        text.contains("revision 2 was rolled back to revision 1"),
        "{text}"
    );
    assert!(
        !["<", "@here", "://", "bait.test"]
            .iter()
            .any(|it| text.contains(it)),
        "{text}"
    );
    eventually("the message is noted", || ledger(&s) != before);
    assert!(!pod.stop().mentions("hush"));

    let (pod, rotated) = (s.daemon(&flags), Slack::start());
    pod.wait_until_idle();
    slack.file.replace(&(rotated.url() + TOKEN));
    rotated.answer(|_| (429, "rate_limited"));
    s.write("release.json", "{\"kind\": ");
    pod.wait_for_log("429");
    rotated.answer(|_| (200, "ok"));
    s.release([config_map("settings", "3")]);
    eventually("the fix is told", || {
        rotated.events().contains(&"ready".into())
    });
    let last = rotated.requests().last().unwrap().json();
    assert_eq!(rotated.events()[..2], ["refused", "refused"]);
    assert!(last.text("/text").contains("revision 3 is ready"), "{last}");
    assert_eq!(slack.events(), ["rolled-back"]);
    assert!(
        rotated
            .requests()
            .iter()
            .all(|it| !it.json().text("/text").contains("rolled back"))
    );
    assert!(!pod.get("/status").1.contains("hush") && !pod.stop().mentions("hush"));
}

#[test]
fn one_off_runs_tell_each_event_once_and_exit_as_they_would() {
    let (s, slack) = (Scenario::shared(), Slack::start());
    let sync = || s.run(&["--run-once", "--wait", &slack.file.flag]);
    s.release([config_map("settings", "1"), claim("data")]);
    s.run(&["--diff", &slack.file.flag]).exits(1);
    assert!(slack.events().is_empty());

    for _ in 0..2 {
        sync().exits(0);
        assert_eq!(slack.events(), ["ready"]);
    }
    s.assert_settled_with(&["--wait", &slack.file.flag]);

    s.write("release.json", "{\"kind\": ");
    for _ in 0..2 {
        sync().exits(2);
        assert_eq!(slack.events(), ["ready", "refused"]);
    }

    slack.answer(|_| (302, ""));
    s.release([config_map("settings", "2")]);
    assert!(!sync().exits(0).says("302").mentions("hush"));
    let message = slack.wait_for(&["ready", "refused", "held"]);
    assert!(
        message.text("/causes/0").contains("would lose data"),
        "{message}"
    );
    assert!(
        message.text("/text").contains("revision 2 is ready"),
        "{message}"
    );
}

#[test]
fn a_commit_that_changes_many_sets_is_one_message() {
    let (p, slack) = (Platform::shared(Writer::OneOff), Slack::start());
    let fill = |value| {
        for set in ["db", "app", "web"] {
            p.git.fill(set, [config_map(set, value)]);
        }
    };
    p.git.list([
        entry("db"),
        entry_after("app", "db"),
        entry_after("web", "app"),
    ]);
    fill("1");
    p.commit_and_run(&["--run-once", "--wait", &slack.file.flag])
        .exits(0);
    let message = slack.wait_for(&["ready"]);
    assert!(message.text("/text").contains("3 ready"), "{message}");
    assert_eq!(
        (message.text("/set"), &message["revision"]),
        (&*p.name, &Value::Null)
    );

    let mut command = p.command(&["--leader-elect", "--poll=300ms", &slack.file.flag]);
    let pod = Daemon::start(p.programs.give(&mut command));
    pod.wait_until_ready();
    fill("2");
    let commit = p.git.spoil("web").commit();
    let message = slack.wait_for(&["ready", "refused"]);
    assert!(
        message.text("/text").contains("1 refused, 2 ready"),
        "{message}"
    );
    assert!(message.text("/source").contains(&commit[..7]), "{message}");
}
