//! How `protected` and `branches` match, in the gate and in the watch.

use std::path::Path;

use profiles::Patterns;

/// Gitignore patterns over branch names. One that fits `release/2` also fits each branch beneath that name.
#[derive(Default)]
pub struct BranchPatterns {
    exact: Matcher,
    folded: Matcher,
}

#[derive(Default)]
struct Matcher {
    patterns: Patterns,
    /// Fits each name that no `!` takes out.
    not_excepted: Patterns,
}

impl BranchPatterns {
    pub fn new(patterns: &Patterns) -> Self {
        let texts = patterns.texts();
        let folded: Vec<_> = texts.iter().map(|text| text.to_lowercase()).collect();
        Self { exact: Matcher::new(&texts), folded: Matcher::new(&folded) }
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        self.exact.patterns.texts()
    }

    pub(crate) fn match_exactly(&self, branch: &str) -> bool {
        self.exact.matches(branch)
    }

    /// For protection, since some servers keep their refs where letter case does not count.
    pub fn match_in_any_case(&self, branch: &str) -> bool {
        self.exact.matches(branch) || self.folded.matches(&branch.to_lowercase())
    }
}

impl Matcher {
    fn new(texts: &[String]) -> Self {
        let not_excepted = Patterns::from_texts(&[&["*".to_owned()], texts].concat());
        Self { patterns: Patterns::from_texts(texts), not_excepted }
    }

    /// The longest start of the name that a pattern speaks of decides, so that a `!` can make an exception.
    fn matches(&self, branch: &str) -> bool {
        let names = Path::new(branch).ancestors().filter(|name| !name.as_os_str().is_empty());
        names.take_while(|name| self.not_excepted.matches(name, true)).any(|name| self.patterns.matches(name, true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_the_names_beneath_it_but_for_its_exceptions() {
        let texts = ["/main", "release/*", "!release/scratch", "/Stable", "ops/"].map(str::to_owned);
        let patterns = BranchPatterns::new(&Patterns::from_texts(&texts));
        for branch in ["main", "MAIN", "release/2", "release/2/x/y", "Release/2/x", "stable", "ops", "ops/a"] {
            assert!(patterns.match_in_any_case(branch), "{branch}");
        }
        for branch in ["mainly", "fix/main", "released/2", "release/scratch", "release/scratch/x", ""] {
            assert!(!patterns.match_in_any_case(branch), "{branch}");
        }
        assert!(patterns.match_exactly("Stable") && !patterns.match_exactly("stable"));
    }
}
