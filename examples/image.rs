//! The program behind `scripts/check-image`: the static binary, alone in the image and not root, works as a pod.

#[path = "../tests/harness/mod.rs"]
mod harness;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use harness::*;

const HOME: &str = "syncpod-example";
const CONTAINER: &str = "sync";
const CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

fn main() {
    let binary = std::env::args_os()
        .nth(1)
        .expect("give the path of a static build of sync");
    let work = temp_dir();
    let image = Image::build(work.path(), binary.as_ref());
    println!("The image holds only /sync.");

    let plane = ControlPlane::with_controllers();
    let roles = run(&mut image.run(&[], &["--print-rbac"])).exits(0).stdout;
    run_with_input(
        plane.admin.tool("kubectl").args(["apply", "-f", "-"]),
        roles,
    )
    .exits(0);
    let account = plane.service_account(HOME, "sync");
    let credentials = work.path().join("credentials");
    fs::create_dir(&credentials).unwrap();
    fs::set_permissions(&credentials, Permissions::from_mode(0o755)).unwrap();
    for (name, content) in [
        ("token", &*account.token),
        ("ca.crt", account.ca_pem.as_ref().unwrap()),
        ("namespace", HOME),
    ] {
        fs::write(credentials.join(name), content).unwrap();
        fs::set_permissions(credentials.join(name), Permissions::from_mode(0o644)).unwrap();
    }
    let (_, port) = account.server.rsplit_once(':').unwrap();
    let pod = |host: &str, args: &[&str]| {
        let options = [
            format!("--volume={}:{CREDENTIALS}:ro", credentials.display()),
            format!("--env=KUBERNETES_SERVICE_HOST={host}"),
            format!("--env=KUBERNETES_SERVICE_PORT={port}"),
        ];
        image.run(&options, args)
    };

    let audit = plane.audit(&account);
    let report = run(&mut pod(
        "127.0.0.1",
        &["--run-once", "--wait", "-o", "json"],
    ))
    .exits(0)
    .report();
    report.shows("created", "Deployment.apps/web");
    assert!(audit.written().contains(&"deployments/web".into()));
    println!(
        "It synced its bundle as {}, with only the printed roles.",
        account.user
    );

    let daemon = Daemon::start(&mut pod("localhost", &["--http-address", "127.0.0.1"]));
    daemon.wait_until_ready();
    daemon.wait_for_log("leading");
    let web = format!("Deployment.apps/{HOME}/web");
    plane.cluster.delete(&web);
    plane.cluster.wait_for(&web);
    println!("It resolved localhost, took the Lease, answered /ready and repaired a deletion.");

    let process = innermost(daemon.process.id());
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    assert!(
        status.contains("Name:\tsync\n") && status.contains("Uid:\t65532\t65532"),
        "{status}"
    );
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(process as i32).unwrap(),
        Signal::TERM,
    )
    .unwrap();
    daemon.process.wait().exits(0);
    println!("It ran as user 65532 and stopped cleanly.");
}

/// A container of the image, in a store of its own.
struct Image<'a> {
    work: &'a Path,
}

impl<'a> Image<'a> {
    /// A folder with the binary stands in for the builder stage.
    fn build(work: &'a Path, binary: &Path) -> Self {
        let (image, builder) = (Self { work }, work.join("builder"));
        fs::create_dir_all(builder.join("out")).unwrap();
        fs::copy(binary, builder.join("out/sync")).expect("read the binary");
        let mut build = image.buildah(&["bud", "--isolation=chroot", "--pull-never", "--tag=sync"]);
        build.arg(format!("--build-context=builder={}", builder.display()));
        run(build
            .args(["--file", concat!(env!("CARGO_MANIFEST_DIR"), "/Dockerfile")])
            .arg(&builder))
        .exits(0);
        run(&mut image.buildah(&["from", "--pull-never", "--name", CONTAINER, "sync"])).exits(0);

        let root = run(&mut image.buildah(&["mount", CONTAINER]))
            .exits(0)
            .stdout;
        let files: Vec<_> = fs::read_dir(root.trim())
            .unwrap()
            .map(|file| file.unwrap().file_name())
            .collect();
        assert_eq!(files, ["sync"]);
        let config = run(&mut image.buildah(&[
            "inspect",
            "--format={{.OCIv1.Config.Entrypoint}}",
            CONTAINER,
        ]));
        assert_eq!(config.exits(0).stdout.trim(), "[/sync]");
        image
    }

    fn run(&self, options: &[String], args: &[&str]) -> Command {
        let mut command = self.buildah(&["run", "--isolation=chroot"]);
        command
            .args(options)
            .args([CONTAINER, "--", "/sync"])
            .args(args);
        command
    }

    fn buildah(&self, args: &[&str]) -> Command {
        let mut command = process::isolated("buildah");
        command
            .arg("--root")
            .arg(self.work.join("store"))
            .arg("--runroot")
            .arg(self.work.join("run"));
        command.arg("--storage-driver=vfs").args(args);
        command
    }
}

/// The process at the end of buildah's chain of children.
fn innermost(process: u32) -> u32 {
    let children = run(Command::new("pgrep").args(["-P", &process.to_string()])).stdout;
    children
        .lines()
        .next()
        .map_or(process, |child| innermost(child.parse().unwrap()))
}
