//! What the doctor found, and how it reads.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Grade {
    Ok,
    /// The sidecar works, and could do more.
    Advice,
    /// It does not start, does not cache, or lacks something that the settings ask for.
    Fault,
}

#[derive(Debug)]
pub(super) struct Finding {
    grade: Grade,
    topic: &'static str,
    text: String,
    fix: Option<String>,
    /// Kept off the line of a fix that can be pasted.
    remark: Option<String>,
}

impl Finding {
    pub fn ok(topic: &'static str, text: impl Into<String>) -> Self {
        Self { grade: Grade::Ok, topic, text: text.into(), fix: None, remark: None }
    }

    pub fn advice(topic: &'static str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { grade: Grade::Advice, fix: Some(fix.into()), ..Self::ok(topic, text) }
    }

    pub fn fault(topic: &'static str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::advice(topic, text, fix).grave_if(true)
    }

    pub fn remark(self, remark: impl Into<String>) -> Self {
        Self { remark: Some(remark.into()), ..self }
    }

    pub fn grave_if(self, is_fault: bool) -> Self {
        if is_fault { Self { grade: Grade::Fault, ..self } } else { self }
    }
}

/// The findings for one server.
#[derive(Debug)]
pub(super) struct Section {
    title: String,
    findings: Vec<Finding>,
}

impl Section {
    pub fn new(title: impl fmt::Display) -> Self {
        Self { title: title.to_string(), findings: Vec::new() }
    }

    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }
}

/// `Display` gives the text for a terminal, with no line end after it. It holds no password.
#[derive(Debug)]
pub struct Report {
    sections: Vec<Section>,
}

impl Report {
    pub(super) fn new(sections: Vec<Section>) -> Self {
        Self { sections }
    }

    /// Whether nothing needs fixing. Advice does not count against that.
    pub fn is_healthy(&self) -> bool {
        self.count(Grade::Fault) == 0
    }

    fn count(&self, grade: Grade) -> usize {
        self.findings().filter(|finding| finding.grade == grade).count()
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.sections.iter().flat_map(|section| &section.findings)
    }
}

/// What keeps each kind of fix when Redis restarts.
const TO_KEEP: [(&str, &str); 2] = [
    ("CONFIG SET", "CONFIG REWRITE"),
    ("ACL SETUSER", "ACL SAVE, or CONFIG REWRITE if Redis has no aclfile"),
];

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Section { title, findings } in &self.sections {
            writeln!(f, "{}", printable(title))?;
            for Finding { grade, topic, text, fix, remark } in findings {
                let grade = match grade {
                    Grade::Ok => "ok",
                    Grade::Advice => "advice",
                    Grade::Fault => "FAULT",
                };
                writeln!(f, "  {grade:8}{topic:12}{}", printable(text))?;
                if let Some(fix) = fix {
                    writeln!(f, "{:22}Fix: {}", "", printable(fix))?;
                }
                if let Some(remark) = remark {
                    writeln!(f, "{:22}{}", "", printable(remark))?;
                }
            }
            writeln!(f)?;
        }
        for (command, keeper) in TO_KEEP {
            let mut fixes = self.findings().filter_map(|finding| finding.fix.as_ref());
            if fixes.any(|fix| fix.starts_with(command)) {
                writeln!(
                    f,
                    "Run {command} on replicas too. To keep it over a restart, run {keeper}."
                )?;
            }
        }
        match (self.count(Grade::Fault), self.count(Grade::Advice)) {
            (0, 0) => write!(f, "Everything works."),
            (0, _) => write!(f, "Nearside can run here, and can do more if you follow the advice."),
            (1, _) => write!(f, "1 fault needs fixing."),
            (faults, _) => write!(f, "{faults} faults need fixing."),
        }
    }
}

/// A server's words must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
