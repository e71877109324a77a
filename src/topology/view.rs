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
}

impl View {
    pub async fn ask(wire: &mut Wire, asked: &Address) -> Result<Self, LinkError> {
        // In this order the slots are never older than the epoch.
        wire.queue(&[b"CLUSTER", b"INFO"]);
        wire.queue(&[b"CLUSTER", b"SLOTS"]);
        let info = wire.reply().await?;
        Ok(Self::read(&info, &wire.success().await?, asked))
    }

    fn read(info: &[u8], slots: &[u8], asked: &Address) -> Self {
        let info = Frame(info).lossy_text();
        let epoch =
            info.lines().find_map(|line| line.strip_prefix("cluster_current_epoch:")?.parse().ok());
        let mut view = Self { epoch: epoch.unwrap_or_default(), ..Self::default() };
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
        assert_eq!(view, View { epoch: 7, ranges, replicas });
    }
}
