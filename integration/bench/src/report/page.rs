//! Keeps the figures in a Markdown page up to date.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

const END: &str = "<!-- end -->";

/// Puts `text` between the comment that names `section` and the next that says "end".
pub fn rewrite(path: &Path, section: &str, text: &str) -> Result<()> {
    let name = path.display();
    let page = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    let page = replace(&page, section, text)
        .with_context(|| format!("{name} has no <!-- {section} --> with {END} after it"))?;
    fs::write(path, page).with_context(|| format!("cannot write {name}"))
}

fn replace(page: &str, section: &str, text: &str) -> Option<String> {
    let start = format!("<!-- {section} -->");
    let (before, rest) = page.split_once(&start)?;
    let (_, after) = rest.split_once(END)?;
    Some(format!(
        "{before}{start}\n\n{}\n\n{END}{after}",
        text.trim()
    ))
}

#[cfg(test)]
mod tests {
    use super::replace;

    #[test]
    fn only_the_named_section_changes() {
        let page = "<!-- a -->1<!-- end -->, <!-- b -->2<!-- end -->.";
        let expected = "<!-- a -->\n\n3\n\n<!-- end -->, <!-- b -->2<!-- end -->.";
        assert_eq!(replace(page, "a", "3\n").as_deref(), Some(expected));
        assert_eq!(replace(page, "c", "3"), None);
    }
}
