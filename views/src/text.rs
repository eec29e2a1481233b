//! Text from a sandbox or a file, made safe to show.

/// One line, with control codes and marks that reorder text spelled out.
pub fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            _ if is_unseen(character) => shown.extend(character.escape_unicode()),
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

/// As Stockade says it on standard error. Further lines are indented beneath the first.
pub fn framed(message: &str) -> String {
    format!("stockade: {}\n", message.lines().map(plain).collect::<Vec<_>>().join("\n  "))
}

/// It reorders text, or hides in it.
pub fn is_unseen(character: char) -> bool {
    matches!(
        character,
        '\u{ad}' | '\u{061c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
    )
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
