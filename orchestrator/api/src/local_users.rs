//! Which users of this host may operate a daemon that has no access keys.

use std::ffi::CString;
use std::sync::LazyLock;

use fcfaas_vmm::host::client_uid;
use nix::unistd::{Group, Uid, User, getgrouplist};
use tokio::net::TcpStream;

/// The Debian package makes this group.
const GROUP: &str = "fcfaas";

/// Root, the daemon's own user, and the user who ran `sudo` to start it.
static OWNERS: LazyLock<[u32; 3]> = LazyLock::new(|| {
    let through_sudo = std::env::var("SUDO_UID").ok();
    let through_sudo = through_sudo.and_then(|it| it.parse().ok());
    [0, Uid::effective().as_raw(), through_sudo.unwrap_or(0)]
});

/// The verdict on the user at the other end of a connection.
#[derive(Debug, Clone, Copy)]
pub(super) enum LocalUser {
    Operator,
    Other,
}

impl LocalUser {
    pub async fn of(stream: &TcpStream) -> Self {
        let is_operator = match client_uid(stream) {
            Ok(Some(uid)) if OWNERS.contains(&uid) => true,
            // The user database may be on the network.
            Ok(Some(uid)) => {
                let is_member = tokio::task::spawn_blocking(move || is_in_group(uid));
                matches!(is_member.await, Ok(Some(true)))
            }
            Ok(None) | Err(_) => false,
        };
        match is_operator {
            true => Self::Operator,
            false => Self::Other,
        }
    }

    pub fn refusal() -> String {
        format!(
            "without access keys, only root, the user who started the daemon and the group {GROUP} \
             may use it; use sudo, or have root run `groupadd -fr {GROUP}; usermod -aG {GROUP} USER`"
        )
    }
}

/// Asks the user database rather than the client's process, so a new member need not log in again.
fn is_in_group(uid: u32) -> Option<bool> {
    let (user, group) = (User::from_uid(uid.into()).ok()??, Group::from_name(GROUP));
    let groups = getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()?;
    Some(groups.contains(&group.ok()??.gid))
}
