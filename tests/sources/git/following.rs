//! A set whose source is a repository, a download or a local kustomization, on a real server.

use super::*;

struct Followed {
    s: Scenario,
    repository: GitRepository,
    server: GitServer,
    programs: Programs,
}

impl Followed {
    fn new() -> Self {
        let (mut s, repository, server) =
            (Scenario::shared(), GitRepository::new(), GitServer::start());
        s.bundle = format!("{}//app?ref=main", server.serve("fleet", &repository)).into();
        repository.write("app/other.yaml", manifest("other"));
        Self {
            s,
            repository,
            server,
            programs: Programs::new(),
        }
    }

    fn set(&self, value: &str) -> &GitRepository {
        self.repository.write(
            "app/settings.json",
            config_map("settings", value).to_string(),
        )
    }

    fn pod(&self) -> Daemon {
        self.pod_with(&[])
    }

    fn pod_with(&self, more: &[&str]) -> Daemon {
        let flags = ["--poll", "300ms", "--git-ca", &self.server.ca_file()];
        Daemon::start(self.programs.give(self.s.command(&flags).args(more)))
    }

    /// `sync status`, once the set is ready on this commit.
    #[track_caller]
    fn wait_for(&self, commit: &str) -> Run {
        let status = self.s.ask(&["status", "--wait", "--expect-source", commit]);
        status.exits(0).says(&self.shown(commit))
    }

    fn shown(&self, commit: &str) -> String {
        format!("{commit:.7} {}", self.s.bundle.display())
    }
}

fn value(s: &Scenario) -> Value {
    s.cluster.find("ConfigMap/settings").unwrap_or_default()["data"]["key"].clone()
}

#[test]
fn a_pod_follows_commits_and_an_unchanged_ref_costs_one_ls_remote() {
    let (f, module) = (Followed::new(), holding("module"));
    f.repository
        .submodule("app/vendor", &module, &f.server.serve("module", &module));
    let first = f.set("1").commit();
    let pod = f.pod();
    f.wait_for(&first);
    let of_module = || {
        f.server
            .requests()
            .iter()
            .filter(|it| it.uri.starts_with("/module"))
            .count()
    };
    let asked = of_module();

    let second = f.set("2").remove("app/other.yaml").commit();
    f.wait_for(&second);
    assert_eq!(value(&f.s), "2");
    f.s.cluster.wait_until_gone("ConfigMap/other");

    let forced = f.set("3").force_push();
    f.wait_for(&forced[..7]);
    assert_eq!(value(&f.s), "3");

    let idle = f.repository.write("README.md", "text").commit();
    f.wait_for(&idle);
    eventually("there is no fourth revision", || {
        f.s.revisions().ends_with("3 ready*")
    });
    f.s.ask(&["history"])
        .says(&f.shown(&first))
        .says(&f.shown(&idle));
    let page = || pod.get("/").1;
    eventually("the page leads with the commit", || {
        page().contains(&format!("<dd>{idle:.7} git+https"))
    });
    assert!(f.s.cluster.exists("ConfigMap/module"));
    assert_eq!(
        of_module(),
        asked,
        "an unchanged submodule is not fetched again"
    );

    pod.wait_until_idle();
    f.programs.take_starts();
    let (audit, mut starts) = (f.s.audit(), Vec::new());
    eventually("it has polled again", || {
        starts.extend(f.programs.take_starts());
        starts.len() >= 3
    });
    assert!(
        starts.iter().all(|it| it.contains(" ls-remote ")),
        "{starts:#?}"
    );
    audit.assert_no_writes();
    assert_eq!(std::fs::read_dir(f.programs.scratch()).unwrap().count(), 1);
    pod.stop();
    eventually("the checkout is gone", || {
        std::fs::read_dir(f.programs.scratch()).unwrap().count() == 0
    });
}

#[test]
fn a_broken_commit_or_server_changes_nothing_and_shows_in_the_status() {
    let f = Followed::new();
    let (s, good) = (&f.s, f.set("1").commit());
    let pod = f.pod();
    f.wait_for(&good);
    pod.wait_until_idle();

    let broken = f.set("2").write("app/other.yaml", "kind: [").commit();
    s.wait_for_cause(&[&format!("commit {broken:.7}"), "app/other.yaml"])
        .says(&f.shown(&good));
    s.ask(&["status", "--expect-source", &broken]).exits(1);
    let moved = f.repository.remove("app").commit();
    s.wait_for_cause(&[&format!("commit {moved:.7}"), "//app does not exist"]);
    f.repository.git(&["branch", "--move", "renamed"]);
    s.wait_for_cause(&["no branch, tag or commit main"]);
    f.server.cut_off();
    s.wait_for_cause(&["the last good bundle stays in use", "unable to access"]);
    pod.stop();

    let pod = f.pod();
    pod.wait_for_log("unable to access");
    s.cluster.delete("ConfigMap/settings");
    eventually_eq("the stored revision is repaired", || value(s), "1");
    assert!(s.cluster.exists("ConfigMap/other"));
    assert_eq!(s.revisions(), "1 ready*");

    let mended = f.set("3").commit();
    f.repository.git(&["branch", "--move", "main"]);
    f.server.restore();
    f.wait_for(&mended);
    assert_eq!(value(s), "3");
    s.cluster.wait_until_gone("ConfigMap/other");
    eventually("the error is gone", || s.ask(&["status"]).status.success());
}

#[test]
fn a_one_off_run_notes_a_commit_that_changes_no_object() {
    let f = Followed::new();
    let (s, flags) = (&f.s, ["--git-ca", &f.server.ca_file()]);
    let first = f.set("1").commit();
    s.sync_with(&flags);
    let second = f.repository.write("README.md", "text").commit();
    let expect = |commit| {
        s.ask(&[
            "status",
            "--wait",
            "--timeout",
            "1s",
            "--expect-source",
            commit,
        ])
    };
    expect(&second).exits(1).says("not on the expected source");

    let audit = s.audit();
    s.sync_with(&flags);

    f.wait_for(&second);
    s.ask(&["status", "--expect-source", &first]).exits(1);
    assert_eq!(s.revisions(), "1 ready*");
    assert_eq!(audit.written(), [format!("configmaps/sync-{}", s.name)]);
    s.assert_settled_with(&flags);

    let third = f.set("2").commit();
    s.sync_with(&flags);
    s.ask(&["rollback"]).exits(0);
    f.wait_for(&second);
    expect(&third).exits(1).says("was rolled back");
}

#[test]
fn a_new_leader_with_an_older_commit_leaves_the_newer_one_in_the_record() {
    let (mut f, behind) = (Followed::new(), GitServer::start());
    let first = f.set("1").commit();
    let leader = f.pod_with(&["--leader-elect"]);
    f.wait_for(&first);
    let newest = f.s.bundle.clone();
    f.s.bundle = format!("{}//app", behind.serve("fleet", &f.repository)).into();
    let flags = [
        "--leader-elect",
        "--poll",
        "1h",
        "--git-ca",
        &behind.ca_file(),
    ];
    let standby = f.s.daemon(&flags);
    f.s.bundle = newest;
    behind.cut_off();
    let second = f.repository.write("README.md", "text").commit();
    f.wait_for(&second);

    leader.stop();

    f.s.wait_for_cause(&["unable to access"]);
    eventually("a pass has succeeded", || {
        standby.status().0["lastPass"]["succeeded"] == true
    });
    f.s.ask(&["status"]).says(&f.shown(&second));
}

#[test]
fn a_pod_follows_a_download() {
    let (mut s, site) = (Scenario::shared(), Mock::http());
    let offer = |value: &'static str| {
        site.answer(move |_| (200, config_map("settings", value).to_string()))
    };
    s.bundle = format!("{}/install.json", site.url()).into();
    offer("1");
    let pod = s.daemon(&["--poll", "200ms"]);
    pod.wait_until_idle();

    site.answer(|_| (200, ""));
    s.wait_for_cause(&["empty file"]);
    assert_eq!(value(&s), "1");
    offer("2");
    eventually_eq("the new file is applied", || value(&s), "2");
}

#[test]
fn a_pod_notices_a_base_outside_its_folder() {
    let mut s = Scenario::shared();
    s.bundle = s.folder().join("overlay");
    s.write("overlay/kustomization.yaml", "resources: [../base]")
        .write("base/kustomization.yaml", "resources: [settings.json]")
        .write(
            "base/settings.json",
            config_map("settings", "1").to_string(),
        );
    let programs = Programs::new();
    let pod = Daemon::start(programs.give(&mut s.command(&["--poll", "1h"])));
    pod.wait_until_idle();

    s.write(
        "base/settings.json",
        config_map("settings", "2").to_string(),
    );
    eventually_eq("the edit is applied", || value(&s), "2");

    s.write(
        "overlay/kustomization.yaml",
        "resources: [../base, ../more]",
    );
    s.wait_for_cause(&["more"]);
    s.write("more/other.yaml", manifest("other"))
        .write("more/kustomization.yaml", "resources: [other.yaml]");
    s.cluster.wait_for("ConfigMap/other");
}
