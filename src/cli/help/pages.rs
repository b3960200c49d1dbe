//! The examples of each command, and which of its flags `-h` shows.

pub struct Page {
    /// Empty for plain `sync`.
    pub command: &'static str,
    pub examples: &'static [&'static str],
    /// The long names of the flags that `-h` shows and `--help` begins with, in that order.
    pub common: &'static str,
    /// Flags that the command accepts because it shares a group with others, and then ignores.
    /// No page shows them.
    pub unused: &'static str,
}

pub const MAIN: Page = Page {
    command: "",
    examples: &[
        "sync --name web -f app/ --diff             # Show what would change",
        "sync --name web -f app/ --run-once --wait  # Apply, prune, and wait until ready",
        "sync --name web -f app/                    # Keep the cluster matching",
        "sync status --name web                     # Is it ready, and why not?",
        "sync rollback --name web --wait            # Return to the last good revision",
        "sync --name db -n db -f ./chart --values prod.yaml --run-once",
        "sync --name web -f 'git+https://HOST/apps.git//web?ref=main' --diff",
    ],
    common: "filename name namespace diff run-once wait values set only expand \
             print-db hash print-install uninstall context output",
    unused: "",
};

pub const SUBCOMMANDS: &[Page] = &[
    Page {
        command: "status",
        examples: &[
            "sync status --name web -n web            # Is it ready, and why not?",
            "sync status --name shop --only api       # One set of a platform",
            "sync status -A                           # Every set on the cluster",
            r#"sync status -f app/ --wait --expect-hash "$(sync -f app/ --hash)""#,
            "sync status --fleet fleet.yaml           # Every cluster of a fleet",
            "sync status deployment/web -n shop       # On a hub: an object on each member",
        ],
        common: "name namespace filename only all-namespaces fleet wait expect-hash expect-source timeout logs context kubeconfig output",
        unused: "",
    },
    Page {
        command: "history",
        examples: &[
            "sync history --name web -n web",
            "sync history --name shop --only api      # One set of a platform",
        ],
        common: "name namespace filename only context kubeconfig output",
        unused: "logs",
    },
    Page {
        command: "rollback",
        examples: &[
            "sync rollback --name web -n web --diff   # Show what would change",
            "sync rollback --name web -n web --wait   # Return to the last good revision",
            "sync rollback --name shop --only api 7   # One set of a platform, to revision 7",
        ],
        common: "name namespace filename only diff wait timeout no-hooks context kubeconfig output",
        unused: "",
    },
    Page {
        command: "retry",
        examples: &[
            "sync retry --name web -n web --wait",
            "sync retry --name shop                   # Each failed set of a platform",
        ],
        common: "name namespace filename only wait timeout no-hooks context kubeconfig output",
        unused: "",
    },
    Page {
        command: "rollout",
        examples: &[
            r#"sync rollout "$(git rev-parse HEAD)" --fleet fleet.yaml --until canary"#,
            "sync status --fleet fleet.yaml",
        ],
        common: "fleet until diff timeout context kubeconfig output",
        unused: "logs",
    },
    Page {
        command: "push",
        examples: &[r#"sync push oci://HOST/web:prod -f app/ --revision "$(git rev-parse HEAD)""#],
        common: "filename revision render name namespace values set allow-plain-secrets output",
        unused: "logs",
    },
    Page {
        command: "health",
        examples: &["kubectl get databases -o yaml | sync health - -f app/"],
        common: "filename output",
        unused: "logs",
    },
    Page {
        command: "hub",
        examples: &[
            "sync hub --print-install --image IMAGE | kubectl apply -f -",
            "sync hub --print-rbac member --target east    # The roles that a member must give",
        ],
        common: "namespace print-install image print-rbac target inert-hub pod-access context kubeconfig",
        unused: "logs cluster-name",
    },
    Page {
        command: "agent",
        examples: &[
            "sync agent --hub-kubeconfig hub.yaml --target east",
            "sync agent --hub-kubeconfig hub.yaml --target east --print-install --image IMAGE",
        ],
        common: "hub-kubeconfig target namespace print-install image print-rbac allow-resource allow-pod-access allow-pin context kubeconfig",
        unused: "logs cluster-name",
    },
    Page {
        command: "bind",
        examples: &[
            "sync bind --provider-kubeconfig provider.yaml --target acme databases.example.test",
        ],
        common: "provider-kubeconfig provider-context target namespace namespace-selector secret-selector no-secrets context kubeconfig output",
        unused: "logs",
    },
    Page {
        command: "logs",
        examples: &["sync logs deployment/web -n shop --follow"],
        common: "namespace container target follow previous tail context kubeconfig output",
        unused: "logs",
    },
    Page {
        command: "exec",
        examples: &["sync exec deployment/web -n shop --target east -it -- sh"],
        common: "target namespace container stdin tty context kubeconfig",
        unused: "logs",
    },
];
