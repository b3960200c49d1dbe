//! The pinned pod of a platform.

use super::answers::*;
use crate::harness::{
    platform::{Platform, Writer, entry, entry_after},
    *,
};

#[test]
fn all_sets_follow_the_pin_also_one_that_names_the_repository() {
    let (mut p, server) = (Platform::shared(Writer::Pod), GitServer::start());
    let url = server.serve("fleet", &p.git);
    p.scenario.bundle = format!("{url}//cluster?ref=main").into();
    let own = json!({"name": "own", "from": format!("{url}//sets/own?ref=main")});
    let no_ref = json!({"name": "head", "from": format!("{url}//sets/head")});
    p.git
        .list([entry("db"), entry_after("app", "db"), own.clone(), no_ref]);
    let commit = |value: &str| {
        for set in ["db", "app", "own", "head"] {
            p.git.fill(set, [config_map(set, value)]);
        }
        p.git.commit()
    };
    let values = || p.values(["db", "app", "own", "head"]);
    let start = || p.daemon(&[&FLAGS[..], &["--git-ca", &server.ca_file()]].concat());
    let first = commit("1");
    let pod = start();
    wait_until_ready_on(&p, &first);

    let (second, broken) = (commit("2"), p.git.spoil("app").commit());
    let third = commit("3");
    move_to(&p, &second, "ready");
    assert_eq!(values(), ["2"; 4]);
    assert_fails(&p, &broken, "app: ");
    move_to(&p, &first, "ready");
    assert_eq!(values(), ["1"; 4]);

    let unknown = "f".repeat(40);
    assert_fails(&p, &unknown, "is not on main");
    pod.stop();
    let _pod = start();
    assert_eq!(
        assert_fails(&p, &unknown, "is not on main")["source"],
        first
    );
    assert_repairs(&p, "own", "1");

    move_to(&p, &third, "ready");
    assert_eq!(values(), ["3"; 4]);

    p.git.list([entry("db"), entry_after("app", "db"), own]);
    move_to(&p, &p.git.commit(), "ready");
    assert_eq!(values(), ["3", "3", "3", "-"]);
}
