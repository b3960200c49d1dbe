//! Logins, keys and host keys. No credential is in any output, argument or file of ours.

use std::fs;

use super::*;

const TOKEN: &str = "s3cret-t0ken-of-the-test";

/// The files under a folder that hold the token.
fn leaks(folder: &Path) -> String {
    run(Command::new("grep").args(["-rl", TOKEN]).arg(folder)).stdout
}

#[test]
fn a_login_comes_from_the_url_the_file_or_gits_own_helper_and_goes_nowhere_else() {
    let (repository, server, programs) = (holding("web"), GitServer::start(), Programs::new());
    let (url, home, given) = (server.serve("fleet", &repository), temp_dir(), temp_dir());
    // The first helper would keep any login that it is told of.
    let settings =
        "[credential]\nhelper = store\nhelper = \"!f() { test $1 != get || cat $OWN; }; f\"\n";
    fs::write(home.path().join(".gitconfig"), settings).unwrap();
    let file = |name: &str, content: String| {
        fs::write(given.path().join(name), content).unwrap();
        text(&given.path().join(name))
    };
    let line = |password: &str| format!("https://ci:{password}@{}\n", server.address());
    let (right, wrong) = (
        file("right", line(TOKEN)),
        file("wrong", line(&format!("{TOKEN}2"))),
    );
    let own = file("own", format!("password={TOKEN}\n"));
    let attempt = |login: &str, credentials: Option<&str>, own: &str, code| {
        let mut command = load(
            &url.replace("://", &format!("://{login}")),
            &["--git-ca", &server.ca_file()],
        );
        command.args(credentials.map(|it| format!("--git-credentials={it}")));
        command.env("HOME", home.path()).env("OWN", own);
        command.env("GIT_TRACE", home.path().join("trace"));
        let ran = run(programs.give(&mut command)).exits(code);
        assert!(!ran.mentions(TOKEN), "{ran}");
        assert!(!programs.take_starts().concat().contains(TOKEN));
        assert_eq!(leaks(home.path()), "", "{ran}");
        assert_eq!(fs::read_dir(programs.scratch()).unwrap().count(), 0);
        ran
    };
    const NONE: &str = "/dev/null";

    server.require_login("ci", TOKEN);
    attempt(&format!("ci:{TOKEN}@"), None, NONE, 0);
    attempt(&format!("ci:{TOKEN}@"), Some(&wrong), NONE, 0);
    attempt("", Some(&right), NONE, 0);
    attempt("ci@", Some(&right), NONE, 0);
    attempt("ci@", None, &own, 0);
    attempt("", None, NONE, 2).says("--git-credentials");
    attempt(&format!("ci:{TOKEN}2@"), None, NONE, 2).says("Authentication failed");
    attempt("", Some(&wrong), NONE, 2).says("Authentication failed");
    attempt("", Some(&format!("{right}-gone")), NONE, 2).says("--git-credentials cannot be read");
    assert!(fs::read_to_string(&wrong).unwrap().contains(TOKEN));
    attempt(&format!("{TOKEN}@"), None, NONE, 2).says("Authentication failed");
    server.require_login(TOKEN, "");
    attempt(&format!("{TOKEN}@"), None, NONE, 0);

    server.require_login("ci", TOKEN);
    fs::write(home.path().join(".git-credentials"), line(TOKEN)).unwrap();
    let mut command = load(&url, &["--git-ca", &server.ca_file()]);
    assert_eq!(names(command.env("HOME", home.path())), "web");

    programs.replace(
        "git",
        &format!("echo 'remote: {TOKEN} has expired' >&2; exit 1"),
    );
    fs::remove_file(home.path().join(".git-credentials")).unwrap();
    attempt("", Some(&right), NONE, 2).says("*** has expired");
}

#[test]
fn a_killed_run_leaves_no_file_and_no_git() {
    let (repository, server, programs) = (holding("web"), GitServer::start(), Programs::new());
    server.require_login("ci", TOKEN);
    let url = server
        .serve("fleet", &repository)
        .replace("://", &format!("://ci:{TOKEN}@"));
    let files = temp_dir();
    let pid = files.path().join("pid");
    let hang = format!("echo $$ >'{}'; exec sleep 600", pid.display());
    programs.replace(
        "git",
        &format!("case $* in *' ls-files '*) {hang};; esac; exec git \"$@\""),
    );
    let process = Process::spawn(programs.give(&mut load(&url, &["--git-ca", &server.ca_file()])));
    let pid: u32 = eventually("the commit is checked out", || {
        fs::read_to_string(&pid).ok()?.trim().parse().ok()
    });
    assert_eq!(leaks(&programs.scratch()), "");

    process.stop(Signal::KILL);

    eventually("the checkout is gone", || {
        fs::read_dir(programs.scratch()).unwrap().count() == 0
    });
    eventually("git has ended", || {
        fs::read(format!("/proc/{pid}/cmdline"))
            .unwrap_or_default()
            .is_empty()
    });
}

#[test]
fn the_host_key_is_checked_whatever_the_users_settings_say() {
    let (repository, server, home) = (holding("web"), GitSshServer::start(), temp_dir());
    let (config, unknown) = (
        home.path().join("ssh config"),
        text(&home.path().join("hosts")),
    );
    fs::write(&unknown, "").unwrap();
    let settings = format!(
        "HostName 127.0.0.1\nPort {}\nStrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\n\
         UserKnownHostsFile {unknown}\n",
        server.port()
    );
    fs::write(&config, settings).unwrap();
    let ssh = format!("ssh -o StrictHostKeyChecking=no -F '{}'", config.display());
    let (url, path) = (server.url(&repository), text(repository.path()));
    let scp_form = format!("{}@127.0.0.1:{path}", server.user());
    let web = format!("https://127.0.0.1:{}", server.port());
    let settings = format!(
        "[core]\nsshCommand = {ssh}\n[url \"{}@127.0.0.1:\"]\ninsteadOf = {web}\n",
        server.user()
    );
    fs::write(home.path().join(".gitconfig"), settings).unwrap();
    let with = |url: &str, key: &str, hosts: Option<&str>| {
        let mut command = load(url, &["--git-ssh-key", key]);
        command.args(hosts.map(|it| format!("--git-known-hosts={it}")));
        command
            .env("HOME", home.path())
            .env_remove("GIT_SSH_COMMAND");
        command
    };
    let (key, known, wrong) = (
        server.key_file(),
        server.known_hosts_file(),
        server.wrong_hosts_file(),
    );
    const FAILED: &str = "Host key verification failed";

    for url in [&url, &scp_form, &format!("git+{web}{path}")] {
        assert_eq!(names(&mut with(url, &key, Some(&known))), "web");
        refused(&mut with(url, &key, Some(&wrong)), FAILED).says("--git-known-hosts");
        refused(&mut with(url, &key, None), FAILED);
    }
    refused(
        with(&url, &key, Some(&unknown)).env("GIT_SSH_COMMAND", &ssh),
        FAILED,
    );
    refused(
        &mut with(&url, &server.wrong_key_file(), Some(&known)),
        "Permission denied",
    );
    assert_eq!(fs::read_to_string(&unknown).unwrap(), "");

    fs::remove_file(home.path().join(".gitconfig")).unwrap();
    assert_eq!(names(&mut with(&url, &key, Some(&known))), "web");
    let missing = home.path().join("ssh");
    refused(
        with(&url, &key, Some(&known)).env("GIT_SSH", missing),
        "install ssh",
    );
}

#[test]
fn a_tenants_remote_base_gets_the_platforms_login_only_with_its_key() {
    let (base, server, folder) = (holding("web"), GitServer::start(), temp_dir());
    base.write("kustomization.yaml", "resources: [web.yaml]")
        .commit();
    let url = server.serve("private", &base);
    server.require_login("ci", TOKEN);
    let write = |name: &str, content: String| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        text(&path)
    };
    let logins = write(
        "logins",
        format!("https://ci:{TOKEN}@{}\n", server.address()),
    );
    write(
        "prod/team/kustomization.yaml",
        format!("resources: ['{}?ref=main']", url.trim_start_matches("git+")),
    );
    let with_keys = |keys: &str| {
        let entry =
            format!("{{name: team, path: team, serviceAccount: team/deployer, keys: [{keys}]}}");
        write("prod/sync.yaml", format!("name: prod\nsets: [{entry}]"));
        let flags = ["--git-ca", &server.ca_file(), "--git-credentials", &logins];
        load(&text(&folder.path().join("prod")), &flags)
    };

    assert_eq!(names(&mut with_keys("git")), "web");
    refused(&mut with_keys("sops"), "the set team");
}
