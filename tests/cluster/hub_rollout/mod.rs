//! A rollout through the hub, to a push and a pull member that have only their printed roles.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::fleet::HOME;
use crate::harness::*;

const PIN: &str = "syncpod.dev/pin";
const RECORD: &str = "ConfigMap/sync-web";

/// The set `web` stands in the fleet's Namespace on each member, where no other role of a link reaches.
struct Pipeline {
    f: Fleet,
    repository: GitRepository,
    files: TempDir,
}

impl Pipeline {
    fn commit(&self, manifest: impl ToString) -> String {
        let manifest = manifest.to_string();
        self.repository.write("settings.json", manifest).commit()
    }

    fn on(&self, member: &Member) -> Client {
        member.plane.cluster.in_namespace(&self.f.name)
    }

    fn start_pod(&self, member: &Member) -> Daemon {
        member.plane.cluster.create(namespace(&self.f.name));
        let source = format!("{}?ref=main", self.repository.url());
        let mut command = sync(&["--pinned", "--name", "web", "-n", &self.f.name]);
        command.args(["-f", &source, "--kubeconfig"]);
        Daemon::start(command.arg(member.plane.admin.kubeconfig()))
    }

    fn write_fleet(&self, file: &str, name: &str, is_hub: bool, clusters: &[&str]) {
        let stages = Vec::from_iter(
            clusters
                .iter()
                .map(|it| json!({"name": it, "clusters": [it]})),
        );
        let fleet =
            json!({"name": name, "namespace": self.f.name, "hub": is_hub, "stages": stages});
        fs::write(self.files.path().join(file), fleet.to_string()).unwrap();
    }

    /// With the rights that the manual gives a pipeline.
    fn account(&self, name: &str, verbs: &str) -> Identity {
        let (plane, leases) = (&self.f.plane, "coordination.k8s.io");
        let account = plane.service_account(&self.f.name, name);
        plane.grant(&account, None, &[rule("syncpod.dev", "synctargets", verbs)]);
        plane.grant(
            &account,
            Some(HOME),
            &[rule(leases, "leases", "list watch")],
        );
        account
    }

    fn run(&self, user: &Identity, file: &str, args: &[&str]) -> Run {
        let mut command = sync(args);
        command.args(["--fleet", file, "--kubeconfig"]);
        run(command
            .arg(user.kubeconfig())
            .current_dir(self.files.path()))
    }

    /// Waits until the hub's `sync status --fleet` has this text in a member's row.
    #[track_caller]
    fn wait_for_row(&self, user: &Identity, member: &Member, texts: &[&str]) {
        eventually(&format!("{} shows {texts:?}", member.name), || {
            let ran = self.run(user, "fleet.yaml", &["status"]);
            let mut rows = ran.stdout.lines().filter(|it| it.starts_with(&member.name));
            match rows.any(|row| texts.iter().all(|text| row.contains(text))) {
                true => Ok(()),
                false => Err(format!("{}{}", ran.stdout, ran.stderr)),
            }
        });
    }

    fn value(&self, member: &Member) -> String {
        let settings = self.on(member).get("ConfigMap/settings");
        settings.text("/data/key").into()
    }
}

fn apply_printed(command: &mut Command, plane: &ControlPlane) {
    let roles = run(command).exits(0).stdout;
    let mut kubectl = plane.admin.tool("kubectl");
    run_with_input(kubectl.args(["apply", "-f", "-"]), roles).exits(0);
}

fn grant_push_roles(f: &Fleet, member: &Member) {
    let mut print = f.command(&["hub", "--print-rbac", "member", "--target", &member.name]);
    print.arg("--member-kubeconfig");
    apply_printed(print.arg(member.plane.admin.kubeconfig()), &member.plane);
}

fn grant_agent_roles(f: &Fleet, member: &mut Member, record: &str) {
    let account = format!("sync-agent-{}", member.name);
    for (side, plane) in [("hub", &f.plane), ("member", &member.plane)] {
        let mut print = member.agent_command();
        print.args(["--print-rbac", side, "--service-account", &account]);
        apply_printed(print.args(["--allow-pin", record]), plane);
    }
    member.hub_identity = f.plane.service_account(HOME, &account);
    member.identity = member.plane.service_account(HOME, &account);
}

#[test]
fn a_rollout_reaches_push_and_pull_members_and_undoes_no_later_pin() {
    let p = Pipeline {
        f: Fleet::shared(),
        repository: GitRepository::new(),
        files: temp_dir(),
    };
    let (f, record) = (&p.f, format!("{}/web", p.f.name));
    let (mut east, mut west) = (f.east(), f.west());
    let first = p.commit(config_map("settings", "1"));
    let pods = [&east, &west].map(|member| p.start_pod(member));
    p.write_fleet("fleet.yaml", "web", true, &[&east.name, &west.name]);
    let reader = p.account("reader", "list watch");
    let pipeline = p.account("pipeline", "get list watch patch");
    let roll_out = |commit: &str| p.run(&pipeline, "fleet.yaml", &["rollout", commit]);

    let selects_nothing = json!({"namespaceSelector": {"matchLabels": {"fleet": "none"}}});
    east.pull(
        selects_nothing
            .clone()
            .with("/kubeconfigSecretRef/name", &east.name),
    );
    grant_push_roles(f, &east);
    let account = format!("sync-link-{}", east.name);
    east.identity = east.plane.service_account(HOME, &account);
    east.store_kubeconfig(&east.identity.kubeconfig_json().to_string());
    west.pull(selects_nothing);
    grant_agent_roles(f, &mut west, &record);
    let agent = west.agent(&[]);
    pods.iter().for_each(|pod| pod.wait_until_idle());
    for member in [&east, &west] {
        assert!(member.wait_until_ready().target()["status"]["pin"].is_null());
    }

    // Each thing that is missing is named, before any pin is written.
    p.wait_for_row(&reader, &east, &["not-pinned", "kubectl annotate"]);
    p.wait_for_row(&pipeline, &east, &["not-pinned", "--print-rbac member"]);
    grant_push_roles(f, &east);
    p.wait_for_row(&reader, &east, &[" ready", &first[..12]]);
    let bad = p.commit("{not a manifest");
    roll_out(&bad)
        .exits(2)
        .says(&format!("--allow-pin {record}"));
    assert_eq!(east.target().annotation(PIN), "");
    agent.stop();
    let agent = west.agent(&["--allow-pin", &record]);
    p.wait_for_row(&reader, &west, &[" ready"]);

    roll_out(&bad).exits(1).says("settings.json");
    assert_eq!(west.target().annotation(PIN), "");
    assert_eq!(p.on(&west).get(RECORD).annotation(PIN), first);
    let fix = p.commit(config_map("settings", "2"));
    roll_out(&fix).exits(0);
    assert_eq!([p.value(&east), p.value(&west)], ["2", "2"]);

    p.write_fleet("other.yaml", "other", true, &[&east.name]);
    let other = p.run(&pipeline, "other.yaml", &["status"]).exits(1);
    assert!(
        other
            .stdout
            .contains(&format!("carries the pin of {record}"))
    );

    // A person's pin outlasts the target's request, and a restart of the link.
    agent.stop();
    p.on(&west).annotate(RECORD, PIN, first.as_str());
    p.wait_for_row(&reader, &west, &["unreachable"]);
    let _agent = west.agent(&["--allow-pin", &record]);
    p.wait_for_row(&reader, &west, &[" ready", &first[..12]]);
    assert_eq!(west.target().annotation(PIN), fix);
    assert_eq!(p.value(&west), "1");

    // So does a direct rollout's, until the next one through the hub.
    p.write_fleet("direct.yaml", "web", false, &["test"]);
    let direct = p.commit(config_map("settings", "3"));
    for _ in 0..2 {
        p.run(&west.plane.admin, "direct.yaml", &["rollout", &direct])
            .exits(0);
    }
    p.wait_for_row(&reader, &west, &[" ready", &direct[..12]]);
    roll_out(&fix).exits(0);
    assert_eq!(p.value(&west), "2");

    let audit = f.plane.audit(&west.hub_identity);
    Member::wait_for_heartbeats(&[&west], 2);
    let writes = audit.writes();
    assert!(
        writes.iter().all(|it| it.resource == "leases"),
        "{writes:#?}"
    );
}
