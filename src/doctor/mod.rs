//! Examines Redis without changing it, and says what works and how to fix what does not.

mod checks;
mod connection;
mod exposure;
mod grants;
mod patient;
mod report;
pub mod rights;
mod trial;

use std::sync::Arc;

pub use exposure::{Exposed, check_exposure};
pub use report::Report;

use self::{
    connection::failure,
    patient::Patient,
    report::{Finding, Section},
};
use crate::{
    config::{Settings, UserRole},
    upstream::{Dialer, LinkError},
};

/// Looks at the upstream, or at each primary if it is a cluster, and at each lock node.
pub async fn examine(settings: &Settings, role: Option<UserRole>) -> Report {
    let seed = Dialer::new(&settings.upstream, &settings.tls);
    let mut whole = Section::new(&settings.upstream);
    let mut nodes = Vec::new();
    if seed.standalone().is_some() {
        whole.add(Finding::ok("Server", "Standalone: there is no Redis to examine."));
    } else if let Err(error) = examine_upstream(settings, role, &seed, &mut whole, &mut nodes).await
    {
        whole.add(failure(&error, &settings.upstream));
    }
    whole.add(checks::listeners(settings).await);

    for node in settings.redlock.iter().filter(|_| role != Some(UserRole::App)) {
        let mut section = Section::new(format_args!("Lock node {node}"));
        let examining = async {
            let (dialer, credentials) =
                (Dialer::new(node, &settings.tls), node.credentials.as_ref());
            let mut patient = Patient::admit(dialer, credentials, settings, role).await?;
            checks::lock_node(&mut patient, settings, &mut section).await
        };
        if let Err(error) = examining.await {
            section.add(failure(&error, node));
        }
        nodes.push(section);
    }
    Report::new([whole].into_iter().chain(nodes).collect())
}

async fn examine_upstream(
    settings: &Settings,
    role: Option<UserRole>,
    seed: &Arc<Dialer>,
    whole: &mut Section,
    nodes: &mut Vec<Section>,
) -> Result<(), LinkError> {
    let admit =
        |dialer| Patient::admit(dialer, settings.upstream.credentials.as_ref(), settings, role);
    let mut patient = admit(Arc::clone(seed)).await?;
    let primaries = checks::cluster(&mut patient, whole).await?;
    if primaries.is_empty() {
        return checks::primary(&mut patient, settings, whole).await;
    }
    for address in primaries {
        let mut section = Section::new(format_args!("Primary {address}"));
        let examining = async {
            let mut patient = admit(seed.sibling(address)).await?;
            checks::primary(&mut patient, settings, &mut section).await
        };
        if let Err(error) = examining.await {
            section.add(failure(&error, &settings.upstream));
        }
        nodes.push(section);
    }
    Ok(())
}
