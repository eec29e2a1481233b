//! The profiles that ship inside the binary.

pub struct BuiltIn {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! built_in {
    ($($name:literal),*) => {
        &[$(BuiltIn { name: $name, text: include_str!(concat!("../builtin/", $name, ".toml")) }),*]
    };
}

pub const BUILT_IN: &[BuiltIn] = built_in![
    "default",
    "rust",
    "node",
    "python",
    "go",
    "java",
    "github",
    "claude-code",
    "codex",
    "gemini",
    "aider",
    "opencode"
];

impl BuiltIn {
    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|profile| profile.name == name)
    }

    /// The comment on its first line.
    pub fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}
