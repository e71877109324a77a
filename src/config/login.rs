//! Credentials that are given apart from a URL: in a variable, or in a file of their own.

use std::path::Path;

use bytes::Bytes;

use super::{ConfigError, Credentials, file::read_text, section::Section, values};

/// The names of the settings that make up one set of credentials.
#[derive(Clone, Copy)]
pub(super) struct Login {
    user: &'static str,
    password: &'static str,
    file: &'static str,
}

impl Login {
    pub const UPSTREAM: Self = Self {
        user: "upstream_user",
        password: "upstream_password",
        file: "upstream_password_file",
    };
    pub const REDLOCK: Self =
        Self { user: "redlock_user", password: "redlock_password", file: "redlock_password_file" };

    pub const SENTINEL: Self = Self {
        user: "sentinel_user",
        password: "sentinel_password",
        file: "sentinel_password_file",
    };

    /// Fills in each of `places`, whose URLs must have given none.
    pub fn read_into<'a>(
        self,
        top: &mut Section,
        places: impl IntoIterator<Item = &'a mut Option<Credentials>>,
    ) -> Result<(), ConfigError> {
        let Some((source, credentials)) = self.read(top)? else { return Ok(()) };
        for place in places {
            if place.replace(credentials.clone()).is_some() {
                return Err(top.error(source, "is set, but the URL has a password too"));
            }
        }
        Ok(())
    }

    /// With the name of the setting that gave the password.
    fn read(self, top: &mut Section) -> Result<Option<(&'static str, Credentials)>, ConfigError> {
        let user = top.get(self.user, values::text)?;
        let given = (top.get(self.password, values::text)?, top.get(self.file, values::text)?);
        let (source, text) = match given {
            (Some(_), Some(_)) => {
                return Err(top.error(self.file, format!("cannot be used with {}", self.password)));
            }
            (Some(password), None) => (self.password, password),
            (None, Some(path)) => match read_text(Path::new(path.trim())) {
                Ok(text) => (self.file, text),
                Err(error) => return Err(top.error(self.file, format!("cannot be read: {error}"))),
            },
            (None, None) if user.is_some() => {
                return Err(
                    top.error(self.user, format!("needs {} or {}", self.password, self.file))
                );
            }
            (None, None) => return Ok(None),
        };
        // Editors and `echo` add these, and spaces may be part of a password.
        let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if password.is_empty() {
            return Err(top.error(source, "is empty"));
        }
        let user = user.as_deref().map_or(Credentials::DEFAULT_USER, str::trim);
        let [user, password] = [user, password].map(|text| Bytes::copy_from_slice(text.as_bytes()));
        Ok(Some((source, Credentials { user, password })))
    }
}
