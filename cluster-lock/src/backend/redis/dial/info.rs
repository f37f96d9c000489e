//! Reading the reply to `INFO`.

use redis::InfoDict;
use sha1_smol::Sha1;

use crate::backend::redis::recovery::Identity;

pub struct Info(pub InfoDict);

impl Info {
    pub fn field(&self, name: &str) -> Option<String> {
        self.0.get(name)
    }

    pub fn has_role(&self) -> bool {
        self.0.contains_key(&"role")
    }

    pub fn is_replica(&self) -> bool {
        self.field("role").is_some_and(|role| role != "master")
    }

    /// A replica that is still taking its first copy can confirm nothing, and does not count.
    pub fn replicas(&self) -> u32 {
        let replicas = (0..).map_while(|index| self.field(&format!("slave{index}")));
        let is_copying = |replica: &str| {
            let state = replica.split(',').find_map(|field| field.strip_prefix("state="));
            !matches!(state, None | Some("online" | "stable_sync"))
        };
        replicas.filter(|replica| !is_copying(replica)).count() as u32
    }

    /// It changes at each restart. Some services leave it out, or always say zero.
    pub fn run_id(&self) -> Option<String> {
        self.field("run_id").filter(|id| id.bytes().any(|digit| digit != b'0'))
    }

    /// The policy alone decides on `may_evict`, since `maxmemory` can be lowered at any moment. A
    /// server without a role is not asked again, so its policy may be out of date.
    pub fn identity(&self) -> Identity {
        let policy = self.field("maxmemory_policy").filter(|_| self.has_role());
        let may_evict = policy.is_none_or(|policy| policy != "noeviction");
        let promotion = self.field("master_replid2").unwrap_or_default();
        let digest = |run| Sha1::from(format!("{run} {promotion} {may_evict}")).digest().bytes();
        Identity { digest: self.run_id().map(digest), may_evict }
    }

    /// Locks have a time to live, so every policy but `noeviction` may pick them.
    pub fn eviction_problem(&self) -> Option<(String, &'static str)> {
        let policy = self.field("maxmemory_policy")?.escape_debug().to_string();
        let summary =
            format!("the eviction policy {policy} can drop a held lock when memory is full");
        let fix = "set maxmemory-policy to noeviction, or keep locks on a server of their own";
        (policy != "noeviction" && self.0.get::<u64>("maxmemory") != Some(0))
            .then_some((summary, fix))
    }
}
