//! What `sync` prints for `kubectl apply` takes nothing from objects that are not its own.

use crate::harness::*;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
const INSTALL: [&str; 3] = ["--print-install", "--image", SYNC_IMAGE];
const CLIENT_SIDE: &str = "--server-side=false";
const SERVER_SIDE: &str = "--server-side";

fn apply(plane: &ControlPlane, how: &str, manifests: impl ToString) -> Run {
    let mut kubectl = plane.admin.tool("kubectl");
    run_with_input(
        kubectl.args(["apply", how, "-f", "-"]),
        manifests.to_string(),
    )
}

fn restricted(name: &str) -> Value {
    namespace(name).labelled(ENFORCE, "restricted")
}

fn level(plane: &ControlPlane, name: &str) -> String {
    let live = plane.cluster.get(&format!("Namespace/{name}"));
    live.label(ENFORCE).into()
}

#[test]
fn namespaces_and_accounts_that_exist_keep_what_kubectl_gave_them() {
    for first in [CLIENT_SIDE, SERVER_SIDE] {
        let s = Scenario::shared();
        let (team, fresh) = (s.unique("team"), s.unique("fresh"));
        let account = service_account("deployer")
            .in_namespace(&s.namespace)
            .annotated("example.test/cloud-role", "admin");
        for object in [restricted(&s.namespace), restricted(&team), account] {
            apply(&s.plane, first, object).exits(0);
        }
        s.add_all([&team, &fresh].map(|it| config_map("a", "1").in_namespace(it)));
        let install = [&INSTALL[..], &["--service-account", "deployer"]].concat();

        for how in [first, CLIENT_SIDE, SERVER_SIDE] {
            for args in [&install[..], &["--print-rbac"]] {
                apply(&s.plane, how, s.run(args).exits(0).stdout).exits(0);
            }

            let levels = [&s.namespace, &team, &fresh].map(|it| level(&s.plane, it));
            assert_eq!(levels, ["restricted", "restricted", ""], "{first} {how}");
            let account = s.cluster.get("ServiceAccount/deployer");
            assert_eq!(account.annotation("example.test/cloud-role"), "admin");
        }
        s.cluster.delete("Deployment.apps/deployer");
    }
}

#[test]
fn output_that_was_printed_without_a_cluster_creates_a_namespace_and_changes_none() {
    let s = Scenario::shared();
    s.add(config_map("a", "1"));
    let home = s.unique("home");
    let mut offline = sync(&["--print-rbac", "--name", &s.name, "-n", &home, "-f"]);
    let printed = run(offline.arg(&s.bundle)).exits(0).stdout;

    apply(&s.plane, CLIENT_SIDE, &printed).exits(0);
    apply(&s.plane, CLIENT_SIDE, restricted(&home)).exits(0);

    let before = s.cluster.get(&format!("Namespace/{home}"));
    for how in [CLIENT_SIDE, "--force", SERVER_SIDE] {
        let applied = apply(&s.plane, how, &printed);
        assert_eq!(s.cluster.get(&before.key()), before, "{how}");
        applied.says("is left as it is").says("rolebinding");
    }
}

#[test]
fn an_install_that_was_printed_without_a_cluster_leaves_the_default_account_as_it_is() {
    let s = Scenario::shared();
    s.add(config_map("a", "1"));
    let account = service_account("sync")
        .in_namespace(&s.namespace)
        .annotated("example.test/cloud-role", "admin");
    apply(&s.plane, CLIENT_SIDE, account).exits(0);
    let mut offline = sync(&["--name", &s.name, "-n", &s.namespace, "-f"]);
    let printed = run(offline.arg(&s.bundle).args(INSTALL)).exits(0).stdout;

    apply(&s.plane, CLIENT_SIDE, printed).says("deployment.apps/sync created");

    let account = s.cluster.get("ServiceAccount/sync");
    assert_eq!(account.annotation("example.test/cloud-role"), "admin");
}

#[test]
fn an_install_under_the_name_of_someone_elses_service_is_refused() {
    let s = Scenario::shared();
    s.add(config_map("a", "1")).cluster.create(service("web"));

    let run = s.run(&[&INSTALL[..], &["--service-account", "web"]].concat());

    assert_eq!(run.exits(2).says("the Service web exists").stdout, "");
}

#[test]
fn the_hub_and_the_agent_leave_their_namespace_as_it_is() {
    let f = Fleet::private();
    let _hub = f.start_hub(&[]);
    let east = f.east();
    east.pull(sending(&["configmaps"]));
    apply(&f.plane, CLIENT_SIDE, restricted(fleet::HOME)).exits(0);
    let hub = |args: &[&str]| f.run(&[&["hub"], args].concat());
    let agent = |args: &[&str]| run(east.agent_command().args(args));

    for how in [CLIENT_SIDE, SERVER_SIDE] {
        for printed in [
            hub(&INSTALL),
            hub(&["--print-rbac", "all"]),
            agent(&["--print-rbac", "hub"]),
        ] {
            apply(&f.plane, how, printed.exits(0).stdout).exits(0);
        }
        // These are for a member, of which the command knows nothing yet.
        let for_member = hub(&["--print-rbac", "member", "--target", &east.name]);
        apply(&f.plane, how, for_member.exits(0).stdout).says("is left as it is");
        assert_eq!(level(&f.plane, fleet::HOME), "restricted");
    }

    let _agent = east.agent(&[]);
    east.wait_until_ready();
    for printed in [
        hub(&["--print-rbac", "member", "--target", &east.name]),
        agent(&INSTALL),
    ] {
        assert!(!printed.exits(0).stdout.contains("kind: Namespace"));
    }
}
