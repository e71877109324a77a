//! A module imports only from the rows below its own, in the table at the top of `src/lib.rs`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name)
}

fn files_in(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries
            .flat_map(|entry| files_in(entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path],
    }
}

/// The first name of each path that starts with `crate::`, outside comments and unit tests.
fn imports(text: &str) -> Vec<String> {
    let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String = text
        .lines()
        .filter(|line| !line.trim().starts_with("//"))
        .collect();
    let first_name = |path: &str| {
        let letters = path.trim_start().chars();
        letters
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        names.push(first_name(path));
        let mut depth = 0;
        for (at, letter) in path.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (..=0, _) => break,
                (1, '{' | ',') => names.push(first_name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn a_module_imports_only_from_the_rows_below_its_own() {
    let lib = fs::read_to_string(source("lib.rs")).unwrap();
    let mut rows = BTreeMap::new();
    for (row, line) in lib
        .lines()
        .filter(|line| line.starts_with("//! | [`"))
        .enumerate()
    {
        let modules = line
            .split('|')
            .nth(1)
            .unwrap()
            .split('`')
            .skip(1)
            .step_by(2);
        rows.extend(modules.map(|module| (module, row)));
    }
    let declared = lib.lines().filter(|line| !line.starts_with("//"));
    let mut upward = Vec::new();
    for module in declared.filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';')) {
        assert!(rows.contains_key(module), "{module} is not in the table");
        for file in [module, &format!("{module}.rs")]
            .map(source)
            .into_iter()
            .flat_map(files_in)
        {
            let is_test = file
                .strip_prefix(source(""))
                .unwrap()
                .to_string_lossy()
                .contains("tests");
            let Some(text) = fs::read_to_string(&file).ok().filter(|_| !is_test) else {
                continue;
            };
            let mut names = imports(&text);
            names.retain(|name| name != module && rows[name.as_str()] <= rows[module]);
            upward.extend(
                names
                    .iter()
                    .map(|name| format!("{}: {name}", file.display())),
            );
        }
    }
    assert!(rows.len() > 1 && upward.is_empty(), "{upward:#?}");
}

#[test]
fn imports_are_found_in_groups_and_in_paths() {
    let text = "use crate::{\n a::{x, y},\n b,\n};\n// crate::c\nfn f() { crate::d::g(x, y) }";
    assert_eq!(imports(text), ["a", "b", "d"]);
}
