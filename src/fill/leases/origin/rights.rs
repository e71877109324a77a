//! Finds out, while Redis can still be asked, whether a user may read every key of a rule.
//! Only then is it given the origin's values during an outage.

use std::sync::Arc;

use crate::{
    control::new_token,
    fill::leases::CacheRule,
    resp::{Frame, write},
    topology::Redirect,
    upstream::Link,
};

impl CacheRule {
    /// A user cannot ask for its own key patterns. So it reads the rule's prefix alone, followed by
    /// each byte, and followed by a long random string: only a `*` after the prefix allows them all.
    pub(in crate::fill::leases) fn learn_reading_rights(&self, link: &Arc<Link>) {
        let is_unknown = || link.may_read_rule(self.position).is_none();
        let Some(origin) = self.origin.as_ref().filter(|_| is_unknown()) else { return };
        let endings =
            (0..=u8::MAX).map(|byte| vec![byte]).chain([Vec::new(), new_token().repeat(8).into()]);
        let keys: Vec<_> = endings.map(|ending| [&origin.prefix[..], &ending].concat()).collect();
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
