//! The stored names and marks that identify a link.

use crate::{inventory::Owner, object::Digest};

/// A link's id holds the target's name and not its UID, so a recreated or restored target takes over the same copies.
#[derive(Clone, Debug)]
pub struct LinkId {
    pub hub: String,
    pub target: String,
}

impl LinkId {
    /// The set of copies on the member.
    pub fn copies(&self, namespace: &str) -> Owner {
        Owner::new(&format!("{}{}", Self::COPIES, self.digest()), namespace)
    }

    /// The name of the link's CoreDNS on the member.
    pub fn resolver_name(&self) -> String {
        format!("sync-dns-{}", self.digest())
    }

    fn digest(&self) -> String {
        format!(
            "{:.16}",
            Digest::of_bytes(format!("{}/{}", self.hub, self.target))
        )
    }

    pub(super) const COPIES: &str = "link.";

    /// The set of mirrors on the hub.
    pub fn mirrors(target: &str, namespace: &str) -> Owner {
        Owner::new(&format!("mirror.{target}"), namespace)
    }

    /// The annotation value that maps a member's Namespace to this hub Namespace.
    pub fn locator(&self, namespace: &str) -> String {
        format!("{}/{}/{namespace}", self.hub, self.target)
    }

    pub fn hub_namespace<'a>(&self, locator: &'a str) -> Option<&'a str> {
        locator
            .strip_prefix(&self.hub)?
            .strip_prefix('/')?
            .strip_prefix(&self.target)?
            .strip_prefix('/')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored objects carry these names.
    #[test]
    fn set_names_are_frozen() {
        let link = LinkId {
            hub: "hub".into(),
            target: "east".into(),
        };
        assert_eq!(link.copies("ns").name, "link.24e7a9d1efa4214e");
        assert_eq!(LinkId::mirrors("east", "ns").name, "mirror.east");
    }

    /// Under another name, a link would own none of its copies and mirrors.
    #[test]
    fn the_stored_names_never_change() {
        let link = LinkId {
            hub: "hub".into(),
            target: "east".into(),
        };
        assert_eq!(
            link.copies("home").record_name(),
            "sync-link.24e7a9d1efa4214e"
        );
        assert_eq!(
            LinkId::mirrors("east", "home").record_name(),
            "sync-mirror.east"
        );
        assert_eq!(link.locator("shop"), "hub/east/shop");
    }
}
