//! What a user would type into a client's configuration for this world.

use super::Driver;
use crate::history::{Happening, Issuer, Provision};
use crate::target::TargetError;
use crate::world::Origins;

impl Driver<'_> {
    /// Gives the target's settings their values, and the client what the plan needs it to have.
    pub(super) fn provide(&mut self) -> Result<(), TargetError> {
        let mut stage = self.handle.stage();
        let Origins { a, stranger, .. } = stage.world.origins();
        let mut values =
            vec![("revision", stage.world.config().mcp.revision.as_str().to_owned()), ("a", a), ("stranger", stranger)];
        let further = stage.world.config().further_servers.iter().map(|server| server.issuer);
        let issuers = [Issuer::A].into_iter().chain(further).map(|issuer| stage.world.issuer_url(issuer).into());
        self.launcher.issuers = issuers.collect();
        for provision in self.plan.needs.iter().filter_map(|need| Provision::for_feature(need)) {
            match provision {
                Provision::Client => {
                    let Some(client) = stage.world.pre_registered() else { continue };
                    if client.secret.is_some() {
                        self.launcher.switch_on("client-secret");
                    }
                    values.extend([("client-id", client.id), ("client-secret", client.secret.unwrap_or_default())]);
                }
                Provision::Document => values.push(("client-metadata-url", Provision::DOCUMENT_URL.to_owned())),
                Provision::Header => values.extend([
                    ("header-name", Provision::HEADER_NAME.to_owned()),
                    ("header-value", Provision::HEADER_VALUE.to_owned()),
                ]),
            }
            stage.note(Happening::Given(provision));
        }
        Ok(self.launcher.provide(values)?)
    }
}
