//! Finds the script that an interpreter is told to run, so that `sh ship.sh` is judged as `./ship.sh` is.

use std::ffi::OsString;

struct Interpreter {
    /// Less any version, as in `python3.12`.
    names: &'static [&'static str],
    /// With one of these no script runs: the code is given inline, or only checked.
    other_work: (&'static str, &'static [&'static str]),
    /// These take the next word.
    with_value: (&'static str, &'static [&'static str]),
}

/// Each pair gives the letters, and then the long flags or subcommands.
#[rustfmt::skip]
const INTERPRETERS: &[Interpreter] = &[
    Interpreter {
        names: &["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "fish"],
        other_work: ("csn", &[]),
        with_value: ("oO", &["--rcfile", "--init-file"]),
    },
    Interpreter { names: &["python", "pypy"], other_work: ("cm", &[]), with_value: ("WX", &["--check-hash-based-pycs"]) },
    Interpreter {
        names: &["node", "nodejs", "bun", "deno", "tsx", "ts-node"],
        other_work: ("cep", &["--check", "--eval", "--print"]),
        with_value: ("r", &["--require", "--import", "--loader", "--env-file"]),
    },
    Interpreter { names: &["perl", "ruby"], other_work: ("ceE", &[]), with_value: ("ImMr", &[]) },
    Interpreter { names: &["php"], other_work: ("lr", &[]), with_value: ("cd", &[]) },
];

/// The script's place among the `arguments`.
pub fn position(program: &str, arguments: &[OsString]) -> Option<usize> {
    let name = program.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    let Interpreter { other_work, with_value, .. } = INTERPRETERS.iter().find(|known| known.names.contains(&name))?;
    let mut words = arguments.iter().map(|word| word.to_string_lossy()).enumerate();
    while let Some((place, word)) = words.next() {
        let takes_next = match word.strip_prefix(['-', '+']) {
            None if word == "run" && ["bun", "deno"].contains(&name) => false,
            None => return Some(place),
            Some("") if name.ends_with("sh") => false,
            Some("") => return None,
            Some("-") => return words.next().map(|(place, _)| place),
            Some(_) if other_work.1.contains(&&*word) => return None,
            Some(long) if long.starts_with('-') => with_value.1.contains(&&*word),
            Some(letters) => {
                let value_at = letters.find(|letter| with_value.0.contains(letter));
                if letters[..value_at.unwrap_or(letters.len())].contains(|letter| other_work.0.contains(letter)) {
                    return None;
                }
                value_at == Some(letters.len() - 1)
            }
        };
        if takes_next {
            words.next();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_past_the_flags() {
        for (line, expected) in [
            ("sh ship.sh now", Some("ship.sh")),
            ("bash -euo pipefail +x --norc -- ship.sh", Some("ship.sh")),
            ("python3.12 -u -W error -Xfaulthandler ship.py", Some("ship.py")),
            ("node -r ./setup.js --no-warnings ship.js", Some("ship.js")),
            ("perl -Mstrict -I lib ship.pl", Some("ship.pl")),
            ("deno run --allow-all ship.ts", Some("ship.ts")),
            ("sh -ec ship.sh", None),
            ("sh -n ship.sh", None),
            ("python3 -m ship", None),
            ("python3 - ship.py", None),
            ("cat ship.sh", None),
        ] {
            let (program, rest) = line.split_once(' ').unwrap();
            let arguments: Vec<OsString> = rest.split(' ').map(Into::into).collect();
            assert_eq!(position(program, &arguments).map(|at| arguments[at].to_str().unwrap()), expected, "{line}");
        }
    }
}
