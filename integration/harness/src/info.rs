//! The reply to INFO.

#[derive(Clone, Debug)]
pub struct Info(pub String);

impl Info {
    pub fn get(&self, field: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self.get(field)
            .unwrap_or_else(|| panic!("no field {field} in:\n{}", self.0))
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        let text = self.text(field);
        text.parse()
            .unwrap_or_else(|_| panic!("{field} is not a whole number: {text}"))
    }
}
