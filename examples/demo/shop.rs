//! The platform in `platform/`: its three sets become ready, the chart gets an image that cannot be
//! pulled, and `sync rollback` returns that one set.

use include_dir::{Dir, include_dir};

use crate::harness::*;
use crate::{quote, step};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples/demo/platform");

/// The platform's pod, which goes on running, and the folders that it reads.
pub struct Shop {
    pub pod: Daemon,
    _files: Scenario,
    _programs: Programs,
}

pub fn show(plane: &ControlPlane) -> Shop {
    let mut s = Scenario::on(plane).in_namespace("shop");
    s.name = "shop".into();
    copy(&FILES, &s);
    let show = |args: &[&str], code| {
        let output = s.ask(args).exits(code).stdout;
        quote(&format!(
            "$ sync {} --name shop -n shop\n{output}",
            args.join(" ")
        ));
    };

    step("A platform of three sets is released; api is a Helm chart, and waits for the others");
    quote("$ sync -f examples/demo/platform &");
    let programs = Programs::new();
    let pod = Daemon::start(programs.give(&mut s.command(&["--leader-elect"])));
    show(&["status", "--wait"], 0);

    step("The chart's next release names an image that does not exist");
    let [serving] = s.ready_pods("app=api");
    s.treat_pods("api", Pods::waiting("ImagePullBackOff", "manifest unknown"));
    s.treat_pods(serving.name(), Pods::Run);
    s.write("api/values.yaml", "image: example.test/api:typo\n");
    s.wait_for_cause(&["cannot pull image"]);
    show(&["status"], 1);

    step("One command takes that set back, and the pod keeps it there");
    show(&["rollback", "--only", "api", "--wait"], 0);
    show(&["history", "--only", "api"], 0);
    Shop {
        pod,
        _files: s,
        _programs: programs,
    }
}

/// The demo edits a value, so it works on a copy.
fn copy(folder: &Dir, to: &Scenario) {
    for file in folder.files() {
        to.write(file.path().to_str().unwrap(), file.contents());
    }
    folder.dirs().for_each(|inner| copy(inner, to));
}
