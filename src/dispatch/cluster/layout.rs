//! What a cluster client is told: that this listener owns every slot.

use bytes::Bytes;

use super::lane::Identity;
use crate::{
    command::Layout,
    resp::{Frame, Shape, downgrade, write},
    upstream::SLOTS,
};

const LAST_SLOT: usize = SLOTS - 1;

/// `reply` is a real node's answer to the same question.
pub fn answer(question: Layout, reply: Bytes, identity: &Identity) -> Bytes {
    if Frame(&reply).is_error() {
        return reply;
    }
    let Some(address) = identity.arrival.local else {
        return write::refusal("a cluster client must connect over TCP");
    };
    let (host, port) = (address.ip().to_canonical().to_string(), address.port());
    let id = format!("{port:040x}");
    let bulk = |text: &str| format!("${}\r\n{text}\r\n", text.len());
    let verbatim = |text: String| format!("={}\r\ntxt:{text}\r\n", text.len() + 4);
    let answer = match question {
        Layout::Id => bulk(&id),
        Layout::Slots => {
            let node = format!("*4\r\n{}:{port}\r\n{}%0\r\n", bulk(&host), bulk(&id));
            format!("*1\r\n*3\r\n:0\r\n:{LAST_SLOT}\r\n{node}")
        }
        Layout::Shards => {
            let fields = [
                ("id", bulk(&id)),
                ("port", format!(":{port}\r\n")),
                ("ip", bulk(&host)),
                ("endpoint", bulk(&host)),
                ("role", bulk("master")),
                ("replication-offset", ":0\r\n".into()),
                ("health", bulk("online")),
            ];
            let node = fields.each_ref().map(|(name, value)| bulk(name) + value).concat();
            let (slots, nodes, count) = (bulk("slots"), bulk("nodes"), fields.len());
            format!(
                "*1\r\n%2\r\n{slots}*2\r\n:0\r\n:{LAST_SLOT}\r\n{nodes}*1\r\n%{count}\r\n{node}"
            )
        }
        Layout::Nodes => verbatim(format!(
            "{id} {host}:{port}@0 myself,master - 0 0 1 connected 0-{LAST_SLOT}\n"
        )),
        Layout::Info => {
            let own_line = |line: &str| match line.split_once(':') {
                Some((name @ ("cluster_known_nodes" | "cluster_size"), _)) => {
                    format!("{name}:1\r\n")
                }
                _ => format!("{line}\r\n"),
            };
            verbatim(Frame(&reply).lossy_text().lines().map(own_line).collect())
        }
    };
    downgrade(answer.into(), Shape::Plain, identity.profile.protocol)
}
