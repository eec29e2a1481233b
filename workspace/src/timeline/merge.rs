//! A three-way merge of text, line by line.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use crate::{FileKind, FileVersion};

/// After this the hunks are coarser, and so more likely to conflict.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// What becomes of two edits with no line between them. To git they conflict.
#[derive(Clone, Copy, PartialEq)]
pub enum Touching {
    Conflicts,
    Merges,
}

/// These lines of the base, and what takes their place.
type Hunk<'a> = (Range<usize>, &'a [&'a [u8]]);

/// `base` with the edits that lead to `ours` and those that lead to `theirs`. `None` if they conflict.
pub fn merge(base: &FileVersion, ours: &FileVersion, theirs: &FileVersion, touching: Touching) -> Option<FileVersion> {
    let all = [base, ours, theirs];
    let [base_text, our_text, their_text] =
        all.map(|version| version.bytes.as_deref().filter(|_| version.fingerprint.kind == FileKind::File));
    let text = match (base_text?, our_text?, their_text?) {
        (base, same, other) | (base, other, same) if same == base || same == other => other.to_vec(),
        (base, ours, theirs) => merge_lines([base, ours, theirs], touching)?,
    };
    let [base_mode, our_mode, their_mode] = all.map(|version| version.fingerprint.mode);
    FileVersion::new(FileKind::File, if our_mode == base_mode { their_mode } else { our_mode }, text).ok()
}

fn merge_lines(texts: [&[u8]; 3], touching: Touching) -> Option<Vec<u8>> {
    if texts.iter().any(|text| text.contains(&0)) {
        return None;
    }
    let [base, ours, theirs] = texts.map(|text| Vec::from_iter(text.split_inclusive(|&byte| byte == b'\n')));
    let mut hunks = [hunks(&base, &theirs), hunks(&base, &ours)].concat();
    hunks.sort_by_key(|(range, _)| (range.start, range.end));
    hunks.dedup();
    let (mut lines, mut done) = (Vec::<&[u8]>::new(), None);
    for (range, new) in hunks {
        if done.is_some_and(|done| range.start < done || (range.start == done && touching == Touching::Conflicts)) {
            return None;
        }
        lines.extend(base[done.unwrap_or(0)..range.start].iter().chain(new));
        done = Some(range.end);
    }
    lines.extend(&base[done.unwrap_or(0)..]);
    // Two lines must not become one.
    lines.iter().rev().skip(1).all(|line| line.ends_with(b"\n")).then(|| lines.concat())
}

fn hunks<'a>(base: &[&[u8]], other: &'a [&'a [u8]]) -> Vec<Hunk<'a>> {
    let operations =
        capture_diff_slices_deadline(Algorithm::Patience, base, other, Some(Instant::now() + DIFF_TIMEOUT));
    let edits = operations.chunk_by(|one, next| one.tag() != DiffTag::Equal && next.tag() != DiffTag::Equal);
    let (mut hunks, mut old, mut new) = (Vec::new(), 0, 0);
    for edit in edits {
        let (start, new_start) = (old, new);
        old += edit.iter().map(|part| part.old_range().len()).sum::<usize>();
        new += edit.iter().map(|part| part.new_range().len()).sum::<usize>();
        hunks.extend((edit[0].tag() != DiffTag::Equal).then(|| (start..old, &other[new_start..new])));
    }
    hunks
}

#[cfg(test)]
mod tests {
    use super::{Touching, merge_lines};

    /// Each letter is a line.
    fn merged(texts: [&str; 3], touching: Touching) -> Option<String> {
        let texts = texts.map(|text| text.chars().map(|letter| format!("{letter}\n")).collect::<String>());
        let merged = merge_lines(texts.each_ref().map(String::as_bytes), touching)?;
        Some(String::from_utf8_lossy(&merged).replace('\n', ""))
    }

    #[test]
    fn edits_merge_unless_they_overlap_and_those_that_touch_only_if_asked() {
        for (texts, lenient, strict) in [
            (["abcde", "aXcde", "abcdY"], Some("aXcdY"), Some("aXcdY")),
            (["abc", "aXc", "aXc"], Some("aXc"), Some("aXc")),
            (["abS", "abSP", "ab"], Some("abP"), None),
            (["ab", "abP", "abQ"], Some("abQP"), None),
            (["abc", "aXc", "aYc"], None, None),
            (["abcd", "abXcd", "ad"], None, None),
        ] {
            let both = [Touching::Merges, Touching::Conflicts].map(|touching| merged(texts, touching));
            assert_eq!(both.each_ref().map(Option::as_deref), [lenient, strict], "{texts:?}");
        }
    }

    #[test]
    fn a_line_with_no_end_is_not_joined_to_the_next() {
        assert_eq!(merge_lines([b"a\nb\n", b"a\nb\nc\n", b"a\nB"], Touching::Merges), None);
        assert_eq!(merge_lines([b"a\nb\n", b"a\nb\nc", b"A\nb\n"], Touching::Merges).as_deref(), Some(&b"A\nb\nc"[..]));
    }
}
