//! All that Stockade prints. Text from a sandbox or a file never reaches the terminal as control codes.

use std::io::{self, Write};

/// To standard error. Further lines are indented beneath the first.
pub fn say(message: &str) {
    let lines: Vec<String> = message.lines().map(plain).collect();
    // With standard error gone there is nowhere left to complain.
    let _ = io::stderr().write_all(format!("stockade: {}\n", lines.join("\n  ")).as_bytes());
}

/// To standard output, as it is.
pub fn print(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// One line, with control codes and marks that reorder text spelled out.
pub fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{061c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                shown.extend(character.escape_unicode())
            }
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

pub fn plain_lines(text: &str) -> String {
    text.trim_end()
        .lines()
        .map(|line| line.split('\t').map(plain).collect::<Vec<_>>().join("\t"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// As one would type it to a shell.
pub fn command_line(words: &[String]) -> String {
    let is_bare =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@%+,".contains(c));
    let quote = |word: &String| if is_bare(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    plain(&words.iter().map(quote).collect::<Vec<_>>().join(" "))
}
