//! SIGHUP: takes on all of the new settings that can change, or none of them.

use std::{fmt::Debug, io, sync::Arc};

use super::{Sidecar, StartError, check::check_parts, room};
use crate::{
    config::{Cli, Settings},
    tls,
};

impl Sidecar {
    /// Changes nothing before its last await, so it can be cancelled.
    pub(super) async fn reload(&mut self, cli: &Arc<Cli>) {
        let (cli, old) = (Arc::clone(cli), self.dispatcher.services().settings.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let mut new = Settings::load(&cli)?;
            let fixed = keep_fixed(&mut new, &old);
            check_parts(&new).map(|()| (new, fixed))
        });
        let read = reading.await.unwrap_or_else(|error| Err(io::Error::from(error).into()));
        match read.and_then(|(new, fixed)| self.apply(&new).map(|()| fixed)) {
            Ok(fixed) if fixed.is_empty() => tracing::info!("the settings are reloaded"),
            Ok(fixed) => tracing::warn!(
                need_a_restart = %fixed.join(","),
                "the settings are reloaded, but some keep their old values"
            ),
            Err(error) => tracing::error!(%error, "the reload failed, so the old settings stay"),
        }
    }

    fn apply(&mut self, new: &Settings) -> Result<(), StartError> {
        let (old, clients) = (self.dispatcher.services(), room::client_limit(&new.limits)?);
        self.dispatcher.reload(new)?;
        if let Err(error) = self.events.follow(&self.dispatcher.services()) {
            self.dispatcher.reload(&old.settings)?;
            return Err(error);
        }
        self.room.resize(clients);
        tls::warn_of_dates(new);
        Ok(())
    }
}

/// Puts back the settings that are read only at the start, and names those that differed.
fn keep_fixed(new: &mut Settings, old: &Settings) -> Vec<&'static str> {
    // Compared in full, since its `Debug` hides the password.
    let upstream = std::mem::replace(&mut new.upstream, old.upstream.clone());
    if upstream.address != old.upstream.address {
        // The new certificates are meant for the new server.
        new.tls = old.tls.clone();
    }
    let differences = [
        ("upstream", upstream != old.upstream),
        ("listen", restore(&mut new.listen, &old.listen)),
        ("admin", restore(&mut new.admin, &old.admin)),
        ("threads", restore(&mut new.threads, &old.threads)),
        ("log_format", restore(&mut new.process.log_format, &old.process.log_format)),
        ("l1.size", restore(&mut new.l1.size, &old.l1.size)),
        ("l1.tracked_keys", restore(&mut new.l1.tracked_keys, &old.l1.tracked_keys)),
        ("admission", restore(&mut new.admission, &old.admission)),
        ("cluster", restore(&mut new.cluster, &old.cluster)),
    ];
    differences.into_iter().filter_map(|(name, differed)| differed.then_some(name)).collect()
}

fn restore<T: Clone + Debug>(new: &mut T, old: &T) -> bool {
    format!("{:?}", std::mem::replace(new, old.clone())) != format!("{old:?}")
}
