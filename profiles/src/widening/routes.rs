//! Which routes of a host may let a request through that its earlier routes refused, or classed in another way.

use crate::conditions::Allowed;
use crate::{Conditions, Route, RouteMatch, Segment, Verb};

/// Each with whether the older routes may have refused it. Otherwise only its class may differ.
pub fn widened(old: Option<&[Route]>, new: Option<&[Route]>) -> Vec<(Route, bool)> {
    let any = [Route::any()];
    let (old, new) = (old.unwrap_or(&any), new.unwrap_or(&any));
    let widened = |(index, route): (usize, &Route)| {
        // The first match counts, so what an earlier route takes never comes here.
        let is_taken = |other: &Route| new[..index].iter().any(|earlier| covers(earlier, other));
        if is_taken(route) {
            return None;
        }
        let met = Vec::from_iter(old.iter().filter(|other| !is_taken(other) && may_overlap(other, route)));
        let Some(last) = met.iter().position(|other| covers(other, route)) else { return Some((route.clone(), true)) };
        // A field that can be read in two ways fails every route after the one that tests it.
        let is_alike = met[..=last].iter().all(|other| allows_no_less(other, route) && tests_no_more(other, route));
        (!is_alike).then(|| (route.clone(), false))
    };
    new.iter().enumerate().filter_map(widened).collect()
}

/// Whether the built-in rules are at least as strict with a request of `new`'s class.
fn allows_no_less(old: &Route, new: &Route) -> bool {
    let is_now_reviewed = (old.verb, old.kind, new.verb, new.kind) == (None, None, Some(Verb::Deploy), None);
    ((old.verb, old.kind) == (new.verb, new.kind) || is_now_reviewed) && (old.reversible || !new.reversible)
}

fn tests_no_more(old: &Route, new: &Route) -> bool {
    [(&old.query, &new.query), (&old.body, &new.body)]
        .iter()
        .all(|(old, new)| old.keys().all(|name| new.contains_key(name)))
}

/// Whether `wide` matches every request that `narrow` does.
fn covers(wide: &Route, narrow: &Route) -> bool {
    let implies = |wide: &Conditions, narrow: &Conditions| {
        wide.iter().all(|(name, allowed)| narrow.get(name).is_some_and(|values| includes(allowed, values)))
    };
    let (outer, inner) = (&wide.matcher, &narrow.matcher);
    (outer.method.is_none() || outer.method == inner.method)
        && covers_path(&outer.segments, &inner.segments)
        && (wide.params.is_empty() || (outer.segments == inner.segments && implies(&wide.params, &narrow.params)))
        && implies(&wide.query, &narrow.query)
        && implies(&wide.body, &narrow.body)
}

fn includes(wide: &Allowed, narrow: &Allowed) -> bool {
    narrow.texts().iter().all(|value| wide.contains(value))
}

fn covers_path(wide: &[Segment], narrow: &[Segment]) -> bool {
    match (wide.split_first(), narrow.split_first()) {
        (Some((Segment::Rest, _)), _) | (None, None) => true,
        (Some((outer, wide)), Some((inner, narrow))) => covers_segment(outer, inner) && covers_path(wide, narrow),
        _ => false,
    }
}

fn covers_segment(wide: &Segment, narrow: &Segment) -> bool {
    match (wide, narrow) {
        (Segment::Named(_), Segment::Named(_)) => true,
        _ if wide == narrow => true,
        // A parameter must be text, and not empty.
        (Segment::Named(_), Segment::Parts(parts)) => {
            matches!(&parts[..], [text] if is_ordinary(text) && !text.is_empty())
        }
        (Segment::Parts(parts), Segment::Named(_)) => parts.len() > 1 && parts.concat().is_empty(),
        (Segment::Parts(outer), Segment::Parts(inner)) => {
            let [outer, inner] = [outer, inner].map(|parts| parts.join("*"));
            is_ordinary(&outer) && is_ordinary(&inner) && !inner.is_empty() && super::spans(&outer, &inner)
        }
        _ => false,
    }
}

/// Every server reads it as one segment, and as the same one.
fn is_ordinary(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_*:@.".contains(&byte)) && !text.ends_with('.')
}

/// False only if no request can match both, however its path is read.
fn may_overlap(one: &Route, other: &Route) -> bool {
    let [one, other] = [&one.matcher, &other.matcher];
    let is_regular = |matcher: &RouteMatch| {
        matcher.segments.iter().all(|segment| match segment {
            Segment::Parts(parts) => parts.iter().all(|part| is_ordinary(part)) && parts != &[""],
            _ => true,
        })
    };
    let methods_differ = one.method.as_ref().zip(other.method.as_ref()).is_some_and(|(one, other)| one != other);
    !methods_differ && (!is_regular(one) || !is_regular(other) || paths_overlap(&one.segments, &other.segments))
}

fn paths_overlap(one: &[Segment], other: &[Segment]) -> bool {
    match (one.split_first(), other.split_first()) {
        (Some((Segment::Rest, _)), _) | (_, Some((Segment::Rest, _))) | (None, None) => true,
        (Some((first, one)), Some((second, other))) => {
            let differ = matches!((first, second), (Segment::Parts(first), Segment::Parts(second))
                if first.len() == 1 && second.len() == 1 && !first[0].eq_ignore_ascii_case(&second[0]));
            !differ && paths_overlap(one, other)
        }
        _ => false,
    }
}
