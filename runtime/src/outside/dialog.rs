//! A question that fills the screen: what is drawn, and what each key does. No I/O.
//!
//! The session may have left the terminal in any state. So each line is placed by its own row and column, and
//! nothing depends on colour, scrolling or wrapping.

use std::fmt::Write;

use super::prompt::{Prompt, PromptReply};

/// Plain text in the usual character set, with no origin, margins or insertion.
const PLAIN: &str = "\x1b[0m\x1b(B\x0f\x1b[?6l\x1b[?69l\x1b[4l";

const TITLE: &str = "Stockade asks. The session's screen and keyboard are paused.";
const INDENT: &str = "  > ";
const MAX_ANSWER: usize = 16;

pub struct Dialog {
    prompt: Prompt,
    typed: String,
    top: usize,
    /// How many lines were last shown at once.
    page: usize,
}

#[derive(Debug, PartialEq)]
pub enum KeyEffect {
    Taken,
    Answered(PromptReply),
    /// It is the terminal's reply to something that the session asked earlier.
    ForTheSession,
}

impl Dialog {
    pub fn new(prompt: Prompt) -> Self {
        Self { prompt, typed: String::new(), top: 0, page: 1 }
    }

    pub fn press(&mut self, keys: &[u8]) -> KeyEffect {
        match keys {
            b"\x1b" => return KeyEffect::Answered(PromptReply::Dismissed),
            b"\x1b[A" | b"\x1bOA" => self.top = self.top.saturating_sub(1),
            b"\x1b[B" | b"\x1bOB" => self.top += 1,
            b"\x1b[5~" => self.top = self.top.saturating_sub(self.page),
            b"\x1b[6~" | b" " => self.top += self.page,
            [0x1b, b'[', .., b'R' | b'c' | b'n' | b't' | b'y'] | [0x1b, b']' | b'P', ..] => {
                return KeyEffect::ForTheSession;
            }
            [0x1b, ..] => {}
            _ => return keys.iter().find_map(|&key| self.type_in(key)).map_or(KeyEffect::Taken, KeyEffect::Answered),
        }
        KeyEffect::Taken
    }

    fn type_in(&mut self, key: u8) -> Option<PromptReply> {
        match key {
            // Ctrl-C.
            3 => return Some(PromptReply::Dismissed),
            b'\r' | b'\n' => {
                let typed = std::mem::take(&mut self.typed);
                return self.prompt.choices.iter().position(|choice| *choice == typed).map(PromptReply::Chose);
            }
            8 | 127 => drop(self.typed.pop()),
            _ if key.is_ascii_graphic() && self.typed.len() < MAX_ANSWER => {
                self.typed.push(key.to_ascii_lowercase().into())
            }
            _ => {}
        }
        None
    }

    pub fn draw(&mut self, rows: usize, columns: usize) -> String {
        let width = columns.saturating_sub(1).max(2 * INDENT.len());
        let lines: Vec<_> = self.prompt.lines.iter().flat_map(|line| wrap(line, width, INDENT)).collect();
        let prompt = wrap(&format!("{} {}", self.prompt.input_line, self.typed), width, "");
        self.page = rows.saturating_sub(prompt.len() + 2).max(1);
        self.top = self.top.min(lines.len().saturating_sub(self.page));
        let shown = &lines[self.top..lines.len().min(self.top + self.page)];
        let place = match shown.len() < lines.len() {
            true => format!(
                "Lines {} to {} of {}. Space and the arrows show the rest.",
                self.top + 1,
                self.top + shown.len(),
                lines.len()
            ),
            false => String::new(),
        };
        let bar = |text: &str| format!("\x1b[7m{text:width$.width$}\x1b[0m");
        let mut screen = format!("{PLAIN}\x1b[2J");
        for (row, line) in [bar(TITLE)].iter().chain(shown).chain(&[bar(&place)]).chain(&prompt).enumerate() {
            let _ = write!(screen, "\x1b[{};1H{line}", row + 1);
        }
        screen
    }
}

/// Any character beyond ASCII may take two cells. The indent keeps the rest of a line from passing for another.
fn wrap(line: &str, width: usize, indent: &str) -> Vec<String> {
    let (mut lines, mut current, mut used) = (Vec::new(), String::new(), 0);
    for character in line.chars() {
        let cells = if character.is_ascii() { 1 } else { 2 };
        if used + cells > width {
            lines.push(std::mem::replace(&mut current, indent.into()));
            used = indent.len();
        }
        current.push(character);
        used += cells;
    }
    lines.push(current);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_choice_and_enter_answer() {
        let mut dialog =
            Dialog::new(Prompt { lines: Vec::new(), input_line: String::new(), choices: vec!["482".into()] });
        for keys in ["\r", "y\r", "x482\r", "\x1b[200~482\r", "4829\x7f"] {
            assert_eq!(dialog.press(keys.as_bytes()), KeyEffect::Taken, "{keys:?}");
        }
        assert_eq!(dialog.press(b"\x1b[12;1R"), KeyEffect::ForTheSession);
        assert_eq!(dialog.press(b"\r"), KeyEffect::Answered(PromptReply::Chose(0)));
    }
}
