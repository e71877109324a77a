//! What one node says of its cluster.

use std::ops::RangeInclusive;

use crate::{
    config::Address,
    resp::Frame,
    upstream::{KeySlot, LinkError, Wire},
};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct View {
    /// Rises with each failover, so a node that is cut off shows a lower one.
    pub epoch: u64,
    pub ranges: Vec<(RangeInclusive<KeySlot>, Address)>,
    pub replicas: Vec<Address>,
    /// Primaries that own no slot.
    pub spares: Vec<Address>,
}

impl View {
    pub async fn ask(wire: &mut Wire, asked: &Address) -> Result<Self, LinkError> {
        // In this order the slots are never older than the epoch.
        wire.queue(&[b"CLUSTER", b"INFO"]);
        wire.queue(&[b"CLUSTER", b"SLOTS"]);
        let info = wire.reply().await?;
        let mut view = Self::read(&info, &wire.success().await?, asked);
        let named: foldhash::HashSet<_> = view.members().collect();
        if info_field(&info, "cluster_known_nodes") > named.len() as u64 {
            wire.queue(&[b"CLUSTER", b"SHARDS"]);
            view.spares = view.read_spares(Frame(&wire.reply().await?), asked);
        }
        Ok(view)
    }

    pub fn members(&self) -> impl Iterator<Item = &Address> {
        let owners = self.ranges.iter().map(|(_, owner)| owner);
        owners.chain(&self.replicas).chain(&self.spares)
    }

    fn read_spares(&self, shards: Frame<'_>, asked: &Address) -> Vec<Address> {
        let is_primary = |node: &Frame<'_>| {
            let has = |name, value: &str| {
                field(*node, name).and_then(Frame::text) == Some(value.as_bytes())
            };
            has("role", "master") && has("health", "online")
        };
        let nodes = shards.items().filter_map(|shard| field(shard, "nodes")).flat_map(Frame::items);
        let primaries: Vec<_> = nodes.filter(is_primary).collect();
        let addresses = |port| {
            let address = |node: &Frame<'_>| {
                Some(node_address(
                    &field(*node, "endpoint")?.lossy_text(),
                    number(field(*node, port))?,
                    asked,
                ))
            };
            primaries.iter().filter_map(address).collect::<Vec<_>>()
        };
        let is_owner = |address: &Address| self.ranges.iter().any(|(_, owner)| owner == address);
        // A node may have both ports. CLUSTER SLOTS has shown which kind is ours.
        let ours =
            ["port", "tls-port"].map(addresses).into_iter().find(|all| all.iter().any(is_owner));
        let mut spares: Vec<_> = ours.into_iter().flatten().filter(|one| !is_owner(one)).collect();
        // Each node lists them in an order of its own.
        spares.sort_by_cached_key(Address::to_string);
        spares
    }

    fn read(info: &[u8], slots: &[u8], asked: &Address) -> Self {
        let mut view = Self { epoch: info_field(info, "cluster_current_epoch"), ..Self::default() };
        for range in Frame(slots).items() {
            let mut items = range.items();
            let bounds = number(items.next()).zip(number(items.next()));
            let mut nodes = items.map(|node| {
                let mut fields = node.items();
                Some(node_address(&fields.next()?.lossy_text(), number(fields.next())?, asked))
            });
            if let Some(((first, last), primary)) = bounds.zip(nodes.next().flatten()) {
                view.ranges.push((first..=last, primary));
            }
            for replica in nodes.flatten() {
                if !view.replicas.contains(&replica) {
                    view.replicas.push(replica);
                }
            }
        }
        view
    }
}

fn info_field(info: &[u8], name: &str) -> u64 {
    let value = |line: &str| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok();
    Frame(info).lossy_text().lines().find_map(value).unwrap_or_default()
}

fn field<'a>(map: Frame<'a>, name: &str) -> Option<Frame<'a>> {
    let at = map.items().step_by(2).position(|key| key.text() == Some(name.as_bytes()))?;
    map.items().nth(2 * at + 1)
}

fn number(frame: Option<Frame<'_>>) -> Option<u16> {
    frame?.integer()?.try_into().ok()
}

/// A node that does not know its own host leaves it out, and means the host that was asked.
pub(super) fn node_address(host: &str, port: u16, asked: &Address) -> Address {
    let host = match (host, asked) {
        ("" | "?", Address::Tcp { host, .. }) => host,
        ("" | "?", _) => "localhost",
        (host, _) => host,
    };
    Address::Tcp { host: host.to_ascii_lowercase(), port }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_with_no_host_is_on_the_host_that_was_asked() {
        let at = |host: &str, port| Address::Tcp { host: host.into(), port };
        let slots = b"*1\r\n*4\r\n:0\r\n:9\r\n*2\r\n$-1\r\n:7000\r\n*2\r\n$1\r\nB\r\n:7001\r\n";
        let view = View::read(b"$25\r\ncluster_current_epoch:7\r\n\r\n", slots, &at("seed", 1));
        let (ranges, replicas) = (vec![(0..=9, at("seed", 7000))], vec![at("b", 7001)]);
        assert_eq!(view, View { epoch: 7, ranges, replicas, spares: Vec::new() });
    }
}
