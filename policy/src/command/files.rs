//! Commands that remove or empty files.

use std::ffi::OsString;

use profiles::Verb;

use super::options::Options;
use super::{Command, Hazard};

pub(super) fn derive(name: &str, arguments: &[OsString]) -> Option<Command> {
    let files = |paths, recursive| Some(Hazard::Files { paths, recursive });
    let hazard = match name {
        "rm" | "unlink" => {
            let options = Options::read(arguments, "");
            files(options.operands.clone(), options.has("-r -R --recursive"))
        }
        "shred" => files(Options::read(arguments, "-n -s --iterations --size --random-source").operands, false),
        "truncate" => {
            let options = Options::read(arguments, "-s -r --size --reference");
            let grows =
                options.value("-s --size").is_some_and(|size| size.to_string_lossy().starts_with(['+', '>', '%']));
            files(options.operands, false).filter(|_| !grows)
        }
        "rimraf" => files(Options::read(arguments, "").operands, true),
        "find" | "bfs" => dry_run(arguments).map(Hazard::Found),
        _ => return None,
    };
    Some(match hazard {
        Some(hazard) => Command { hazards: vec![hazard], ..Command::plain(name, arguments, Verb::Delete, 3) },
        None if name == "truncate" => Command::plain(name, arguments, Verb::Write, 1),
        None => Command::plain(name, arguments, Verb::Read, 0),
    })
}

/// The same search, which prints in place of each `-delete` and does nothing else. `None` if it deletes nothing.
fn dry_run(arguments: &[OsString]) -> Option<Vec<OsString>> {
    let mut words = arguments.iter();
    let mut dry = Vec::new();
    let mut deletes = false;
    while let Some(word) = words.next() {
        let skipped = match word.to_str().unwrap_or_default() {
            "-delete" => {
                deletes = true;
                dry.extend(["(", "-depth", "-print0", ")"].map(OsString::from));
                continue;
            }
            "-name" | "-iname" | "-path" | "-ipath" | "-regex" | "-iregex" | "-lname" => {
                dry.extend([word].into_iter().chain(words.next()).cloned());
                continue;
            }
            "-print" | "-print0" | "-ls" => 0,
            "-printf" | "-fprint" | "-fprint0" | "-fls" => 1,
            "-fprintf" => 2,
            "-exec" | "-execdir" | "-ok" | "-okdir" => {
                words.clone().position(|end| end == ";" || end == "+").map_or(0, |at| at + 1)
            }
            _ => {
                dry.push(word.clone());
                continue;
            }
        };
        words.by_ref().take(skipped).for_each(drop);
        dry.push("-true".into());
    }
    deletes.then_some(dry)
}
