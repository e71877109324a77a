//! Finds out, while Redis can still be asked, whether a user may read every key of a rule.
//! Only then is it given the origin's values during an outage.

use std::sync::Arc;

use crate::{
    fill::leases::CacheRule,
    resp::{Frame, write},
    topology::Redirect,
    upstream::Link,
};

impl CacheRule {
    /// A user cannot ask for its own key patterns, so it reads a sample of the rule's keys.
    pub(in crate::fill::leases) fn learn_reading_rights(&self, link: &Arc<Link>) {
        if self.origin.is_none() || link.may_read_rule(self.position).is_some() {
            return;
        }
        let keys = self.sample_keys();
        let command: Vec<_> =
            [&b"MGET"[..]].into_iter().chain(keys.iter().map(Vec::as_slice)).collect();
        let Ok(mut sender) = link.sender_in_any_db() else { return };
        let (asker, position) = (Arc::clone(link), self.position);
        link.set_may_read_rule(position, Some(false));
        sender.send_group(
            1,
            |out| write::command(out, &command),
            move |replies| {
                let verdict = match replies.as_deref() {
                    Ok([reply]) if Frame(reply).is_error_starting("NOPERM") => Some(false),
                    // Redis looks at a command's rights before its slots.
                    Ok([reply]) if Frame(reply).is_error_starting("CROSSSLOT") => Some(true),
                    Ok([reply]) if Redirect::in_reply(reply).is_some() => Some(true),
                    Ok([reply]) if !Frame(reply).is_error() => Some(true),
                    _ => None,
                };
                asker.set_may_read_rule(position, verdict);
            },
        );
    }
}
