//! The options of a push: those of `git push -o`, and those that Gerrit reads after a `%` in a ref's name.

use crate::protocols::contains_word;

/// Of GitLab, Gitea and Gerrit. None votes, merges, or changes a setting.
const HARMLESS: &str = "ci.skip topic title description merge_request.create merge_request.target
    merge_request.title merge_request.description merge_request.draft merge_request.label merge_request.unlabel
    merge_request.assign merge_request.unassign merge_request.milestone merge_request.squash
    hashtag t reviewer r cc message m wip work-in-progress ready private edit e notify publish-comments
    no-publish-comments np";
const MERGING: &str = "merge_request.auto_merge merge_request.merge_when_pipeline_succeeds submit";

/// Mildest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OptionClass {
    Harmless,
    Unknown,
    Merges,
}

pub fn classify(option: &str) -> OptionClass {
    let (name, value) = option.split_once('=').unwrap_or((option, ""));
    // GitLab obeys a line that starts with a slash, and Gerrit hands its options to a parser of command lines.
    let hides_more = option.contains("\\n/") || option.contains("=/") || value.starts_with("--");
    match name.trim_start_matches('-') {
        name if contains_word(MERGING, name) => OptionClass::Merges,
        _ if contains_word(HARMLESS, name) && !hides_more => OptionClass::Harmless,
        _ => OptionClass::Unknown,
    }
}

/// The gravest option of a request for review, on Gerrit or Gitea. `None` for any other ref.
pub fn classify_review(name: &str) -> Option<OptionClass> {
    let options = name.strip_prefix("refs/for/")?.split_once('%').map(|(_, options)| options);
    Some(options.and_then(|options| options.split(',').map(classify).max()).unwrap_or(OptionClass::Harmless))
}
