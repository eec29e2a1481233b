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
    "docker",
    "terraform",
    "claude-code",
    "claude-bedrock",
    "claude-vertex",
    "claude-settings",
    "codex",
    "gemini",
    "aider",
    "opencode"
];

/// Each profile whose hosts are a region's: the region as it is written, and the variable that names another.
const REGIONS: &[(&str, &str, &str)] =
    &[("claude-bedrock", "us-east-1", "AWS_REGION"), ("claude-vertex", "us-east5", "CLOUD_ML_REGION")];

impl BuiltIn {
    /// `None` if its text serves as it is.
    pub(crate) fn in_users_region(&self) -> Option<String> {
        let (_, usual, variable) = REGIONS.iter().find(|(name, ..)| *name == self.name)?;
        let is_region = |region: &String| {
            !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        Some(self.text.replace(usual, &std::env::var(variable).ok().filter(is_region)?))
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|profile| profile.name == name)
    }

    /// The comment on its first line.
    pub fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}
